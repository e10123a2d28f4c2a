"""What there is to learn: the uncertainty along a plan, and the states that are yet to be seen."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial.distance import cdist

from motorlearn.agents.dynamics.region import bowl
from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.agents.learner.belief import Belief
from motorlearn.agents.learner.costs import TermsCost
from motorlearn.agents.learner.objective import PlanningObjective
from motorlearn.agents.learner.planning import Planning
from motorlearn.agents.models.features import sample
from motorlearn.agents.planning.cost import Sum
from motorlearn.agents.planning.dynamics import encode
from motorlearn.agents.planning.lqr import expand, sweep
from motorlearn.agents.planning.problem import Plan, Problem
from motorlearn.arrays import Array
from motorlearn.objective import Steps

ERROR_STEPS = 5  # A model's error lasts about this many steps, so it adds up faster than noise.
_PROBE, _PROBE_FADING = 0.5, 0.93  # of each entry's spread; and from one trial to the next
_INSISTENCE = 10.0  # of an episode's stake, for missing a sample's place by a spread
_VISITED = 300  # states that stand for all that have been seen
_SPEEDS = 0.2  # how much a new speed counts beside a new position


def risk(belief: Belief, problem: Problem, plan: Plan) -> float:
    """What the model's uncertainty should add to a plan's cost, under the plan's feedback."""
    if not math.isfinite(plan.cost):
        return math.inf
    if belief.motion is None:
        return 0.0
    n = belief.space.moving
    with np.errstate(all="ignore"):
        hessians = sweep(expand(problem, plan.states, plan.controls)).value_hessians
        errors = belief.motion.model.uncertainty(plan.states[:-1, :n], plan.controls)
        added = 0.5 * ERROR_STEPS * float(np.sum(hessians.diagonal(0, 1, 2)[:, :n] * errors**2))
    return added if added >= 0 else math.inf


def uncertainty(risk: float, cost: float) -> float:
    """From 0 to 1, how much there is to learn along a plan: 1 if 1% of its cost is at risk."""
    return math.sqrt(risk / (0.01 * abs(cost))) if risk < 0.01 * abs(cost) < math.inf else 1.0


class Probe(NamedTuple):
    """Where a trial is to end, as a state and its control, and the spread of each entry.

    A deadline's reward is paid once a trial. Until it is known, each trial ends somewhere new near
    the best place so far.
    """

    end: Array
    scale: Array

    @classmethod
    def near(
        cls, planning: Planning, plan: Plan, trials: int, rng: np.random.Generator
    ) -> Self | None:
        space, reward = planning.space, planning.belief.reward
        if not (space.deadline and reward and reward.deadline):
            return None
        if reward.deadline.exact and (reward.deadline.spread or not planning.objective.undecided):
            return None
        end = np.append(plan.states[-1, : space.moving], plan.controls[-1])
        scale = np.append(planning.belief.scale[: space.moving], space.limits / 2)
        width = _PROBE * _PROBE_FADING**trials if reward.deadline.spread else 3 * _PROBE
        return cls(rng.normal(end, width * scale), scale)

    def suits(self, space: StateSpace) -> bool:
        return bool(space.deadline) and len(self.end) == space.moving + len(space.limits)

    def added_to(self, planning: Planning) -> PlanningObjective:
        space, objective = planning.space, planning.objective
        assert space.deadline is not None
        weights = _INSISTENCE * space.deadline * objective.stake / self.scale**2
        turning = np.pad(space.wraps, (0, len(weights) - space.angles))
        aim = bowl(np.eye(len(weights), len(space.roles)), turning, self.end, weights)
        pull = TermsCost(space, aim, lambda x: (x, np.ones(len(x))), only=space.deadline - 1)
        return objective._replace(cost=Sum((objective.cost, pull)))


def seeking_novelty(planning: Planning, rows: Rows) -> Planning:
    """The same planning, drawn to states unlike those of these rows."""
    parts = Familiarity.of(planning.belief, rows), planning.objective.guards
    objective = PlanningObjective(Sum(tuple(part for part in parts if part)), 1.0)
    return replace(planning, objective=objective, samples=True, discount=0.99, relaxes=False)


@dataclass(frozen=True, eq=False)
class Familiarity:
    """A cost that is lowest where a reward is most uncertain: far from every state visited."""

    angles: int
    gains: Array
    visited: Array

    @classmethod
    def of(cls, belief: Belief, rows: Rows) -> Self:
        space, gains = belief.space, 1 / belief.scale
        gains[space.speeds] *= _SPEEDS
        gains[space.moving :] = 0
        gains = np.append(np.ones(space.angles), gains)
        kept = np.append(
            sample(rows.size, _VISITED), np.arange(max(rows.size - 60, 0), rows.size, 2)
        )
        return cls(
            space.angles, gains, encode(space.states(rows.after[kept]), space.angles) * gains
        )

    def values(self, steps: Steps) -> Array:
        gaps = cdist(self.visited, encode(steps.next_state, self.angles) * self.gains).min(axis=0)
        # Far from the data the model means little, so a longer way is hardly worth more.
        values: Array = -np.log1p(gaps)
        return values

    def expand(self, steps: Steps) -> tuple[Array, Array]:
        raise TypeError("Familiarity has no derivatives, and is for sampling alone.")
