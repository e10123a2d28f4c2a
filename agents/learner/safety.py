"""A predictive safety filter (Wabersich and Zeilinger): each action keeps to the limits."""

from dataclasses import dataclass, replace

import numpy as np

from motorlearn.agents.learner.limits import Envelope
from motorlearn.agents.learner.planning import Planning
from motorlearn.agents.learner.trust import reach
from motorlearn.agents.planning.cost import Limits, Sum
from motorlearn.agents.planning.ilqr import ILQR
from motorlearn.agents.planning.problem import Guess, Plan, Problem
from motorlearn.agents.planning.sampling import Sampling
from motorlearn.agents.planning.search import open_loop
from motorlearn.arrays import Array
from motorlearn.objective import Steps

LOOK_AHEAD = 40  # steps
_CERTAIN = 12  # steps, within which it is too late to correct the model's errors
_DEVIATIONS, _MOST_ALLOWED = 3.0, 0.4  # of its uncertainty there; and of the way to a limit
_FIRMNESS = 1e4  # of the limits, beside a whole range's change of control


@dataclass(frozen=True, eq=False)
class SafetyFilter:
    """Changes a control as little as it can, so that the next steps stay within the limits.

    Attributes:
        problem: The present one. The filter may use the whole range of its controls.
        allowed: The same, with the controls that plans are trusted with.
    """

    planning: Planning
    problem: Problem
    allowed: Problem
    trust: float

    @np.errstate(all="ignore")
    def safe_plan(self, control: Array, plan: Plan, backup: Plan | None) -> Plan:
        """A safe way on, which begins with ``control`` and then follows ``plan`` if it can.

        ``backup`` is what is left of the last step's, so there is always one to fall back on.
        """
        wanted = self._wanted(control, plan.resized(LOOK_AHEAD - 1))
        envelope = self._envelope(wanted)
        if not envelope.values(self.problem.steps(wanted.states, wanted.controls)).sum() > 0:
            return wanted
        problem = replace(
            self.problem, cost=Sum((envelope, _Departure(wanted.controls, self.problem)))
        )
        guesses: list[Guess] = [
            wanted,
            backup.resized(LOOK_AHEAD) if backup else 0 * wanted.controls,
        ]
        if self.planning.choices is not None:
            tries = np.array([problem.run(guess)[1] for guess in guesses])
            rng = np.random.default_rng(problem.first_step)
            return open_loop(
                problem, Sampling(self.planning.choices, 36).evolve(problem, tries, 3, rng)[0]
            )
        return min(
            (ILQR(tolerance=0.01).solve(problem, each, 4) for each in guesses), key=lambda p: p.cost
        )

    def _wanted(self, control: Array, plan: Plan) -> Plan:
        start = self.problem.start
        second = self.problem.dynamics.simulate(start, control[None, None])[0, 1]
        states, controls = replace(self.allowed, start=second).run(plan)
        gains = np.concatenate([plan.gains[:1], plan.gains])
        return Plan(np.vstack([start, states]), np.vstack([control, controls]), gains, np.nan)

    def _envelope(self, wanted: Plan) -> Envelope:
        """The limits, drawn in as far as the model is untrusted, or unsure of the next steps."""
        envelope, motion = self.planning.guarded, self.planning.belief.motion
        assert envelope is not None
        share = reach(self.trust)
        if motion is not None:
            states = np.nan_to_num(wanted.states[:_CERTAIN]).clip(-1e6, 1e6)
            unsure = motion.model.uncertainty(
                states[:, : motion.space.moving], wanted.controls[:_CERTAIN]
            )
            effect = envelope.effect(states, unsure, self.problem.context)
            share = min(share, 1 - float(np.fmin(_DEVIATIONS * effect, _MOST_ALLOWED)))
        return envelope.narrowed(0.5, share, _FIRMNESS)


@dataclass(frozen=True, eq=False)
class _Departure:
    """The squared change from some controls, in which the first counts most."""

    controls: Array
    problem: Problem

    def values(self, steps: Steps) -> Array:
        changes, weights = self._changes(steps)
        return weights * self._size(steps).values(changes)

    def expand(self, steps: Steps) -> tuple[Array, Array]:
        changes, weights = self._changes(steps)
        gradients, hessians = self._size(steps).expand(changes)
        return weights[:, None] * gradients, weights[:, None, None] * hessians

    def _changes(self, steps: Steps) -> tuple[Steps, Array]:
        ahead = steps.step - self.problem.first_step
        changes = steps._replace(control=steps.control - self.controls[ahead])
        return changes, np.where(ahead == 0, 1.0, 0.3)

    def _size(self, steps: Steps) -> Limits:
        weights = np.append(1 / self.problem.upper**2, np.zeros(steps.state.shape[1]))
        return Limits(0 * weights, 0 * weights, weights)
