"""What a trial's first plan promised, beside what the trial earned."""

from typing import NamedTuple, Self

import numpy as np

from motorlearn.agents.learner.belief import Belief
from motorlearn.agents.learner.controller import WarmStart
from motorlearn.agents.learner.given import GivenReward
from motorlearn.arrays import Array
from motorlearn.objective import Steps, step_costs
from motorlearn.task import ArmTask


class Promise(NamedTuple):
    """The sums of the rewards over the first ``steps`` steps of a trial."""

    trial: int
    steps: int
    promised: float
    earned: float

    @classmethod
    def of(cls, trial: int, promised: Array, earned: Array) -> Self:
        steps = min(len(promised), len(earned))
        return cls(trial, steps, float(promised[:steps].sum()), float(earned[:steps].sum()))


@np.errstate(all="ignore")
def predicted_rewards(
    memory: WarmStart, belief: Belief, task: ArmTask | None, given: GivenReward | None
) -> Array:
    """The reward that is expected of each step of a plan."""
    plan, space, context = memory.plan, belief.space, memory.context
    steps = np.arange(memory.step, memory.step + len(plan.controls))
    before, after = plan.states[:-1], plan.states[1:]
    if task:
        path = Steps(before, plan.controls, after, np.minimum(steps, task.horizon - 1), context)
        return -step_costs(task.objective, space.shown(path))
    if given:
        seen = space.observations(before, context, steps)
        return given(seen, plan.controls, space.observations(after, context, steps + 1))
    if belief.reward is None:
        return np.empty(0)
    first, second = (
        space.variables(states, plan.controls, before, context, steps) for states in (before, after)
    )
    return belief.reward.predict((first, second), steps < 0, steps + 1 == space.deadline)
