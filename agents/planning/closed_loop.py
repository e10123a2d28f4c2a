"""What a feedback law does on a problem's own dynamics."""

from dataclasses import replace

import numpy as np

from motorlearn.agents.planning.feedback import FeedbackLaw
from motorlearn.agents.planning.problem import Plan, Problem
from motorlearn.arrays import Array


def closed_loop(law: FeedbackLaw, problem: Problem, plan: Plan) -> tuple[Array, Array]:
    """The states and controls as ``law`` follows ``plan`` from the problem's start.

    If the dynamics diverge, the rest of both is NaN.
    """
    states = np.full((len(plan.controls) + 1, len(problem.start)), np.nan)
    controls = np.full(plan.controls.shape, np.nan)
    states[0] = problem.start
    for k in range(len(controls)):
        if not np.isfinite(states[k]).all():
            break
        now = replace(problem, start=states[k], first_step=problem.first_step + k)
        control, plan = law.act(now, plan, warm=k > 0)
        rolled, applied = now.run(control[None])
        states[k + 1], controls[k], plan = rolled[1], applied[0], plan.after(1)
    return states, controls
