"""A predictive safety filter (Wabersich and Zeilinger): each action keeps to the limits."""

from dataclasses import dataclass, replace

import numpy as np

from motorlearn.agents.learner.limits import Envelope
from motorlearn.agents.learner.planning import Planning
from motorlearn.agents.learner.trust import gentle, reach
from motorlearn.agents.planning.cost import Limits, Sum
from motorlearn.agents.planning.horizon import Horizon
from motorlearn.agents.planning.ilqr import ILQR
from motorlearn.agents.planning.problem import Guess, Plan, Problem
from motorlearn.agents.planning.sampling import Sampling
from motorlearn.agents.planning.search import open_loop
from motorlearn.arrays import Array
from motorlearn.objective import Steps

LOOK_AHEAD = 40  # steps
_CERTAIN = 12  # steps, within which it is too late to correct the model's errors
_MOST_ALLOWED = 0.4  # of the way to a limit, that is allowed for its uncertainty there
_FIRMNESS = 1e5  # of the limits, beside a whole range's change of control
_FADING = 0.85  # of that, for each step ahead


@dataclass(frozen=True, eq=False)
class SafetyFilter:
    """Changes a control as little as it can, so that the next steps stay within the limits.

    It works within two envelopes. The inner one is as wide as the model is trusted, and is kept
    gently. The outer one is the limits themselves, and is kept with the controls' whole range.
    """

    planning: Planning
    problem: Problem
    trust: float

    @np.errstate(all="ignore")
    def safe_plan(self, control: Array, plan: Plan, backup: Plan | None) -> Plan:
        """A safe way on, which begins with ``control`` and then follows ``plan`` if it can.

        ``backup`` is what is left of the last step's, so there is always one to fall back on.
        """
        assert self.planning.guarded is not None
        wanted = self._wanted(control, plan.resized(LOOK_AHEAD - 1))
        outer = self.planning.guarded.narrowed(0.5, _FIRMNESS)
        inner = outer.drawn_in(self._share(wanted), self.problem)
        if self._keeps(wanted, inner):
            return wanted
        guesses = wanted, backup.resized(LOOK_AHEAD) if backup else 0 * wanted.controls
        firm = gentle(self.planning, self.problem, 2 * self.trust)
        safe = self._nearest(firm, inner, wanted, guesses)
        if firm is self.problem or self._keeps(safe, outer):
            return safe
        return self._nearest(self.problem, inner, wanted, (safe, guesses[1]))

    def _keeps(self, plan: Plan, envelope: Envelope) -> bool:
        return not envelope.values(self.problem.steps(plan.states, plan.controls)).sum() > 0

    def _nearest(
        self, problem: Problem, envelope: Envelope, wanted: Plan, guesses: tuple[Guess, ...]
    ) -> Plan:
        """The plan nearest to the ``wanted`` one, of those that keep to the envelope."""
        # The far steps may be the model's fancy, and must never outweigh the next ones.
        first = problem.first_step
        excess = Horizon(envelope, first, first + LOOK_AHEAD - 1, _FADING)
        problem = replace(problem, cost=Sum((excess, _Departure(wanted.controls, self.problem))))
        if self.planning.choices is None:
            plans = (ILQR(tolerance=0.01).solve(problem, guess, 4) for guess in guesses)
            return min(plans, key=lambda plan: plan.cost)
        tries = np.array([problem.run(guess)[1] for guess in guesses])
        rng = np.random.default_rng(problem.first_step)
        return open_loop(
            problem, Sampling(self.planning.choices, 36).evolve(problem, tries, 3, rng)[0]
        )

    def _wanted(self, control: Array, plan: Plan) -> Plan:
        start = self.problem.start
        second = self.problem.dynamics.simulate(start, control[None, None])[0, 1]
        states, controls = replace(
            gentle(self.planning, self.problem, self.trust), start=second
        ).run(plan)
        gains = np.concatenate([plan.gains[:1], plan.gains])
        return Plan(np.vstack([start, states]), np.vstack([control, controls]), gains, np.nan)

    def _share(self, wanted: Plan) -> float:
        """How much of the way to each limit the model is trusted with, and is sure of."""
        envelope, motion = self.planning.guarded, self.planning.belief.motion
        assert envelope is not None
        share = reach(self.trust)
        if motion is not None:
            states = np.nan_to_num(wanted.states[:_CERTAIN]).clip(-1e6, 1e6)
            unsure = motion.model.uncertainty(
                states[:, : motion.space.moving], wanted.controls[:_CERTAIN]
            )
            # A model's errors are alike from step to step, so they add up.
            effect = envelope.effect(states, unsure.cumsum(axis=0), self.problem.context)
            share = min(share, 1 - float(np.fmin(effect, _MOST_ALLOWED)))
        return share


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
