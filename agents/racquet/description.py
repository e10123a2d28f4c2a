"""Checking a racquet's description against the steps of practice, whatever wraps the racquet.

Each check is a linear regression. A departure counts only if it is large enough to matter and
many standard errors from zero, so noise on the sensors or the rewards does not trip it.
"""

from collections import deque

import numpy as np

from motorlearn.agents.stepwise import Transition
from motorlearn.arrays import Array
from motorlearn.task import CycleTask

_SURE = 6.0  # standard errors
_TOLERANCE = 0.25  # of the described size
_FEWEST, _MOST = 16, 2000  # steps in a check


class DescriptionCheck:
    """Keeps the latest steps, and tests them each time that their count has grown by half."""

    def __init__(self, task: CycleTask) -> None:
        self._task = task
        self._steps: deque[tuple[Array, Array, tuple[float, ...]]] = deque(maxlen=_MOST)
        self._count, self._due = 0, _FEWEST
        self._any_hit = False

    def add(self, step: Transition, tick: int, velocity: float, hit_phase: float) -> None:
        """Note a step, the ``tick``-th of its cycle. Raise ValueError if the description fails."""
        if not (step.terminated or step.truncated):  # The last step may be cut short, or unpaid.
            numbers = (tick, velocity, hit_phase, step.reward)
            self._steps.append((step.observation, step.next_observation, numbers))
        self._count += 1
        self._any_hit |= bool(np.isfinite(hit_phase))
        if self._count < self._due or len(self._steps) < _FEWEST:
            return
        if mismatch := self._mismatch():
            raise ValueError(
                f"The environment does not do what its description says: {mismatch}. If a wrapper "
                "changes the task, pass describe=False to learn it from the rewards alone."
            )
        self._due = self._count + min(self._count // 2, _MOST)

    def _mismatch(self) -> str | None:
        task = self._task
        before, after, numbers = map(np.array, zip(*self._steps, strict=True))
        old, new = (dict(zip(task.observation, rows.T, strict=True)) for rows in (before, after))
        tick, velocity, hit_phase, reward = numbers.T
        ones, steps = np.ones(len(tick)), task.cycle_steps

        advance = 1 + steps * _wrapped(new["phase"] - old["phase"] - 1 / steps)
        if _departs(ones, advance):
            return f"a step takes {advance.mean() / steps:.3g} of a cycle, not {1 / steps:.3g}"
        lead = steps * _wrapped(new["phase"] - (tick + 1) / steps)
        if _departs(ones, 1 + lead):
            return f"the phase is {lead.mean():+.2g} steps from that of a trial which starts at 0"
        inside = tick < steps - 1  # The racquet jumps home between cycles.
        rise = new["racquet_height"] - old["racquet_height"]
        if _departs(velocity[inside] * task.dt, rise[inside]):
            return "the racquet does not move at the velocity that the action asks for"
        hit = np.isfinite(hit_phase)
        if "ball_height" in old and "ball_velocity" in old:
            flown = (old["ball_velocity"] + new["ball_velocity"]) / 2 * task.dt
            if _departs(flown[~hit], (new["ball_height"] - old["ball_height"])[~hit]):
                return "the ball's height does not change as its velocity says"
        if not hit.any():
            silent = not self._any_hit and len(hit) > 10 * steps and reward.any()
            return f'{len(hit)} steps have had no info["hit_phase"]' if silent else None
        offset = np.where(hit, hit_phase - 0.5, 0.0)
        pay = hit - 4 * offset * offset
        others = [hit, offset, velocity, velocity * velocity, *after.T]
        if _pays_otherwise(reward, pay, others):
            return "the reward is not for hitting the ball mid-cycle"
        return None


def _wrapped(phases: Array) -> Array:
    return (phases + 0.5) % 1 - 0.5


def _departs(described: Array, seen: Array) -> bool:
    """Whether the slope of ``seen`` on ``described`` is surely far from 1."""
    if len(seen) < _FEWEST // 2 or not (size := described @ described):
        return False
    slope = described @ seen / size
    error = np.sqrt(np.sum((seen - slope * described) ** 2) / (len(seen) - 1) / size)
    return bool(abs(slope - 1) > _TOLERANCE + _SURE * error)


def _pays_otherwise(reward: Array, pay: Array, others: list[Array]) -> bool:
    """Whether the rewards are surely not a positive multiple of ``pay``, plus noise.

    This is the F test of the model reward = a·pay, a ≥ 0, within one that has ``others`` too.
    """
    X = np.column_stack([pay, np.ones(len(pay)), *others])
    count, terms = X.shape
    scale = max(float(pay @ reward), 0.0) / max(float(pay @ pay), 1e-12)
    if count < 4 * terms:
        return False
    fitted = X @ np.linalg.lstsq(X, reward)[0]
    noise = np.sum((reward - fitted) ** 2) / (count - terms)
    # A steady bonus for staying in play asks for nothing new, unlike a steady charge.
    extra = fitted - scale * pay
    if extra.mean() > 0:
        scale = max(np.cov(pay, reward)[0, 1], 0.0) / max(pay.var(ddof=1), 1e-12)
        extra = fitted - scale * pay
        extra -= max(extra.mean(), 0.0)
    matters = np.abs(extra).sum() > _TOLERANCE * scale * pay.sum()
    return bool(matters and extra @ extra > _SURE * terms * noise + 1e-12 * (reward @ reward))
