"""Setting up planning on a new belief: the horizon, the discount, the limits and the objective."""

from typing import NamedTuple

import numpy as np

from motorlearn.agents.dynamics.outliers import stated_bounds
from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.learner.belief import Belief
from motorlearn.agents.learner.given import GivenReward
from motorlearn.agents.learner.leaps import leap_horizon, leap_steadiness
from motorlearn.agents.learner.limits import Envelope, unlimited
from motorlearn.agents.learner.objective import ObjectiveBuilder, PlanningObjective
from motorlearn.agents.learner.planning import Planning
from motorlearn.agents.learner.settings import PlanningSettings
from motorlearn.agents.planning.catalogue import make_planner
from motorlearn.agents.planning.cost import Sum
from motorlearn.agents.planning.problem import Planner
from motorlearn.arrays import Array
from motorlearn.task import ArmTask

HORIZONS = (100, 250)  # the shortest and longest default


class Told(NamedTuple):
    """What an agent is given. ``low`` and ``high`` are the bounds of the observation space."""

    task: ArmTask | None
    reward: GivenReward | None
    limits: Array | None
    low: Array
    high: Array
    choices: Array | None


def pose(
    belief: Belief,
    rows: Rows,
    told: Told,
    settings: PlanningSettings,
    planner: Planner,
    time_limit: int,
    disturbed: bool,
    start: Array | None,
) -> tuple[Planning, PlanningObjective]:
    """The planning that does its best, and its objective without any distrust of the reward.

    ``time_limit`` is the longest episode that has been cut off, and ``start`` a first observation.
    """
    if told.task:
        horizon = settings.horizon or told.task.horizon
    else:
        usual_horizon = int(np.clip(time_limit // 2, *HORIZONS))
        horizon = min(settings.horizon or usual_horizon, time_limit or 10**9)
    usual_discount = 1 - 1 / min(horizon + 1, HORIZONS[0]) if belief.termination else 1.0
    discount = settings.discount or usual_discount
    remaining = discount / (1 - discount) if discount < 1 else horizon

    # Plans of leaps are short, though a failure loses just as much. Sampling has its own rule.
    if belief.space.growth and not settings.horizon and told.choices is None:
        horizon = min(horizon, leap_horizon(belief.space.growth))
    disturbed = disturbed and not belief.space.leaps  # Its model's errors look just as random.

    envelope = _envelope(belief, told, start)
    objective = ObjectiveBuilder(
        belief, rows, told.task, told.reward, remaining, disturbed, envelope
    ).build()
    wary = objective
    if objective.distrust:
        wary = objective._replace(cost=Sum((objective.cost, objective.distrust)))
    if not (belief.space.deadline or settings.planner):
        # With no deadline a plan is improved again and again, so it need not be as exact.
        planner = make_planner("ilqr", tolerance=1e-4)
    planning = Planning(
        belief,
        wary,
        planner,
        horizon,
        discount,
        told.choices,
        samples=told.choices is not None,
        disturbed=disturbed,
        relaxes=settings.planner not in (None, "sampling"),
        guarded=envelope if told.limits is not None or belief.trips is not None else None,
        steadiness=leap_steadiness(rows) if belief.space.leaps and objective.caution else 0.0,
    )
    return planning, objective


def _envelope(belief: Belief, told: Told, start: Array | None) -> Envelope | None:
    space = belief.space
    on_states = unlimited(space.moving)
    if told.task:
        on_states = stated_bounds(space, told.low, told.high)
        for stops in () if belief.trips is None else (belief.trips,):
            on_states = np.array([np.fmax(on_states[0], stops[0]), np.fmin(on_states[1], stops[1])])
    if start is None:
        start = space.observations(
            belief.starts[-1:], space.context(np.zeros(space.size)), np.zeros(1, int)
        )[0]
    on_seen = unlimited(space.size) if told.limits is None else told.limits
    return Envelope.of(space, on_states, on_seen, start)
