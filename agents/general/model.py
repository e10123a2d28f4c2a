"""All that the agent believes about its environment, fitted to the transitions that it has kept."""

import dataclasses

import numpy as np

from motorlearn.agents.general.endings import Deadline, Hazard
from motorlearn.agents.general.layout import Layout, Rows, spread, unclipped, unjolted
from motorlearn.agents.general.regressors import fit, plug, predict
from motorlearn.agents.general.spaces import MOST_OBSERVED, Controls, observation_bounds
from motorlearn.agents.models.regressor import Regressor
from motorlearn.agents.planning.dynamics import CHANGE, Form, KernelDynamics, encode
from motorlearn.agents.world import World
from motorlearn.arrays import Array, Data, Mask

_FARTHEST = 1e4  # standard deviations from the data, at which states are held for their costs


@dataclasses.dataclass(frozen=True, eq=False)
class Summary:
    """What planning needs to know of the data.

    Attributes:
        centre, scale: The mean and spread of each entry of the state.
        bounds: Its least and greatest values, (2, states).
        moving: Which entries actions might affect: not a clock, nor a goal.
        best: The highest reward of a step that did not terminate.
        ceilings: The most that the learned reward and the learned bonus may promise.
        ending: What terminating has paid, over and above the reward of an ordinary step.
        one_step: Whether every step has terminated its episode.
        constant: Whether the learned reward, and the learned bonus, have always been the same.
        flat: Whether nothing seen so far makes one state better than another.
        stakes: How much of a step's reward typically hangs on the state; 0 if next to none.
        haven: The best place known to stay in, once an episode has terminated early.
    """

    centre: Array
    scale: Array
    bounds: Array
    moving: Mask
    best: float
    ceilings: Array
    ending: float
    one_step: bool
    constant: tuple[bool, ...] = (False, False)
    flat: bool = False
    stakes: float = 0.0
    haven: Array | None = None


class WorldModel:
    """Dynamics, reward and termination, on the states of ``layout``.

    Attributes:
        fitted: Whether there has been a fit, which sets all the rest.
        motion: From the state and control to the change of state.
        reward: From the same to the reward, unless that is given.
        bonus: From a terminal state to what its step paid beyond ``reward``.
    """

    layout: Layout
    summary: Summary
    dynamics: KernelDynamics

    def __init__(self, name: str, world: World, regressor: str | Regressor | None) -> None:
        self.controls = Controls(world.action_space)
        self._low, self._high = observation_bounds(world.observation_space)
        self._given = world.reward
        self.motion, self.reward, self.bonus = (
            plug(regressor or name, degree) for degree in (1, 2, 2)
        )
        self.hazard: Hazard | None = None
        self.deadline: Deadline | None = None
        self.fitted = self.has_bonus = False
        if self._given is not None:  # A function of the wrong form is refused at once.
            rows = np.tile(np.clip(0.0, self._low, self._high), (MOST_OBSERVED + 1, 1))
            self.given(rows, np.zeros((len(rows), self.controls.size)), rows.copy())

    def given(self, before: Array, controls: Array, after: Array) -> Array:
        """The user's reward for each row of observations and controls."""
        assert self._given is not None
        with np.errstate(all="ignore"):
            rewards = np.asarray(self._given(before, self.controls.actions(controls), after), float)
        if rewards.shape not in ((len(before),), (len(before), 1)):
            raise ValueError(
                f"reward(obs, action, next_obs) takes batches and must give one number a row: for "
                f"{len(before)} rows it gave the shape {rewards.shape}."
            )
        return rewards.ravel()

    def held(self, states: Array) -> Array:
        """``states`` within their bounds. Those of a rollout that has diverged go to a corner."""
        within: Array = np.fmin(np.fmax(states, self.summary.bounds[0]), self.summary.bounds[1])
        return within

    def rewards(self, states: Array, controls: Array, after: Array) -> Array:
        """The reward of each step, less any learned bonus for terminating."""
        if self._given is not None:
            observations = self.layout.observations
            return self.given(observations(states), controls, observations(after))
        if self.summary.constant[0]:
            return np.full(len(states), self.summary.ceilings[0])
        inputs = np.hstack([self.layout.features(states), controls])
        return predict(self.reward, inputs).clip(max=float(self.summary.ceilings[0]))

    def bonuses(self, after: Array) -> Array:
        if not self.has_bonus or self.summary.constant[1]:
            return np.full(len(after), self.summary.ceilings[1])
        bonuses = predict(self.bonus, self.layout.features(after))
        return bonuses.clip(max=float(self.summary.ceilings[1]))

    def log_odds(self, after: Array, rewards: Array) -> Array:
        """Of terminating, other than at the deadline."""
        if self.hazard is None:
            return np.full(len(after), -np.inf)
        return self.hazard.log_odds(self._omens(after, rewards))

    def fit(self, rows: Rows, starts: Array) -> None:
        """Fit everything anew to these transitions. ``starts`` are some first observations."""
        rewards = rows.rewards
        if self._given is not None:
            rewards = self.given(rows.before.copy(), rows.controls, rows.after.copy())
            if not np.isfinite(rewards).all():
                raise ValueError("The given reward is not finite on a step that really happened.")
        self.layout = layout = Layout.find(rows, self._low, self._high)
        states, after = layout.states(rows.before), layout.states(rows.after)
        changes, ended = layout.changes(rows), rows.terminated
        smooth = unclipped(rows, layout, self._low, self._high) & unjolted(rows, changes)
        inputs = encode(np.hstack([states, rows.controls]), layout.angles)
        fit(self.motion, inputs[smooth], changes[smooth])
        self._compile()

        seen = np.vstack([states, after])
        centre, scale = seen.mean(axis=0), spread(seen)
        bounds = self._bounds(seen, centre, scale)
        self.deadline = Deadline.find(after, changes, ended, bounds)
        best = 0.0 if ended.all() else float(rewards[~ended].max())
        early = self._fit_hazard(after, rewards, ended, starts)
        ending = float(rewards[early].mean()) - best if self.hazard else 0.0
        moving = np.ptp(changes, axis=0) > 1e-5 * scale
        paid = [np.zeros(1)] * 2 if self._given else self._fit_rewards(rows, states, after)
        # A fit may promise more than has been seen, but less so once the best has become usual.
        ceilings = np.array([2 * each.max() - np.median(each) for each in paid])
        constant = tuple(not np.ptp(each) for each in paid)
        self.summary = Summary(
            centre, scale, bounds, moving, best, ceilings, ending, bool(ended.all()), constant
        )
        self.fitted = True

        stakes, haven = self._stakes(states[~ended], rows.controls[~ended], after[~ended]), None
        if self.hazard:
            well_paid = ~ended & (rewards >= np.quantile(rewards[~ended], 0.95))
            haven = layout.mean(rows.before[well_paid] if stakes else starts)
        flat = not (stakes or ended.any())
        self.summary = dataclasses.replace(self.summary, flat=flat, stakes=stakes, haven=haven)

    def _fit_hazard(self, after: Array, rewards: Array, ended: Mask, starts: Array) -> Mask:
        """Fit the hazard, and return which steps terminated before any deadline."""
        early: Mask = ended & (self.deadline.steps_left(after) > 0 if self.deadline else True)
        self.hazard = None
        if early.any() and not ended.all():
            home = self._omens(self.layout.states(starts), np.full(len(starts), rewards.mean()))
            omens, counted = self._omens(after, rewards), early | ~ended
            self.hazard = Hazard.fit(omens[counted], early[counted], home.mean(axis=0))
        return early

    def _fit_rewards(self, rows: Rows, states: Array, after: Array) -> list[Array]:
        """Fit the reward and the bonus, and return the values that each was fitted to."""
        ended, extra = rows.terminated, np.zeros(1)
        ordinary = ended if ended.all() else ~ended
        inputs = np.hstack([self.layout.features(states), rows.controls])
        fit(self.reward, inputs[ordinary], rows.rewards[ordinary])
        self.has_bonus = not ordinary.all()
        if self.has_bonus:
            extra = rows.rewards[ended] - predict(self.reward, inputs[ended])
            fit(self.bonus, self.layout.features(after[ended]), extra)
        return [rows.rewards[ordinary], extra]

    def _stakes(self, states: Array, controls: Array, after: Array) -> float:
        """How differently these controls would have paid in other states."""
        if not len(states):
            return 0.0
        own, half = self.rewards(states, controls, after), len(states) // 2
        swapped = self.rewards(np.roll(states, half, 0), controls, np.roll(after, half, 0))
        changes = np.abs(own - swapped)
        return 0.0 if changes.max() <= 1e-2 * np.ptp(own) else float(changes.mean())

    def surprise(self, before: Array, control: Array, after: Array) -> float:
        """The worst error in predicting one transition, as a share of that entry's spread."""
        start = self.layout.states(before[None])
        predicted = self.dynamics.simulate(start, control[None, None])[:, 1]
        errors = (predicted - self.layout.states(after[None], predicted)) / self.summary.scale
        return float(np.abs(errors).max())

    def _omens(self, after: Array, rewards: Array) -> Array:
        """What the hazard reads. A given reward often marks an ending exactly."""
        marks = rewards * (self._given is not None)
        return np.column_stack([self.layout.features(after), marks])

    def _bounds(self, seen: Array, centre: Array, scale: Array) -> Array:
        """The space's bounds wherever the environment keeps to them, and far ones elsewhere."""
        reach = _FARTHEST * np.maximum(scale, np.abs(centre))
        bounds = np.array([centre - reach, centre + reach])
        angles, plain = self.layout.angles, self.layout.plain
        bounds[:, :angles] = [[-1e6], [1e6]]
        stated = np.array([self._low[plain], self._high[plain]])
        kept = (stated[0] <= seen[:, angles:]) & (seen[:, angles:] <= stated[1])
        far = bounds[:, angles:]
        bounds[:, angles:] = np.where(kept.all(axis=0) & (np.abs(stated) < 1e30), stated, far)
        return bounds

    def _compile(self) -> None:
        self.dynamics = KernelDynamics(self.motion.kernel(), Form(CHANGE, self.layout.angles))

    def to_data(self) -> Data | None:
        if not self.fitted:
            return None
        return {
            "layout": dataclasses.asdict(self.layout),
            "summary": dataclasses.asdict(self.summary),
            "motion": self.motion.to_data(),
            "reward": self.reward.to_data(),
            "bonus": self.bonus.to_data(),
            "has_bonus": self.has_bonus,
            "hazard": self.hazard and self.hazard._asdict(),
            "deadline": self.deadline and self.deadline._asdict(),
        }

    def restore(self, data: Data | None) -> None:
        if data is None:
            return
        self.layout, self.summary = Layout(**data["layout"]), Summary(**data["summary"])
        self.motion.restore(data["motion"])
        self.reward.restore(data["reward"])
        self.bonus.restore(data["bonus"])
        self.hazard = data["hazard"] and Hazard(**data["hazard"])
        self.deadline = data["deadline"] and Deadline(**data["deadline"])
        self.fitted, self.has_bonus = True, data["has_bonus"]
        self._compile()
