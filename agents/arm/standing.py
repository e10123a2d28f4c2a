"""A first guess that holds an arm where it is.

Left to itself for more than a second or two, an arm tumbles, and no optimiser finds its way back
from such a trajectory.
"""

from dataclasses import replace

import numpy as np

from motorlearn.agents.planning.cost import LeastSquares
from motorlearn.agents.planning.lqr import lqr_gains
from motorlearn.agents.planning.problem import Plan, Problem
from motorlearn.arrays import Array
from motorlearn.objective import Steps


def standing(problem: Problem, idle: Array) -> Plan:
    """The torques ``idle``, under feedback that holds a fully driven arm in its first posture."""
    joints, still = idle.shape[1], problem.start.copy()
    still[joints : 2 * joints] = 0

    def regulator(steps: Steps) -> Array:  # Full torque is worth 1 rad, or 5 rad/s.
        gaps = (steps.next_state - still)[:, : 2 * joints] * np.repeat([1, 0.2], joints)
        return np.hstack([gaps, steps.control / problem.upper])

    states = np.tile(still, (len(idle) + 1, 1))
    gains = lqr_gains(replace(problem, cost=LeastSquares(regulator)), states, idle)
    return Plan(states, idle, gains, np.nan)
