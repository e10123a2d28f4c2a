"""An arm task on its exact dynamics, for scoring planners and what agents learn."""

from typing import Any

import gymnasium as gym
import numpy as np

from motorlearn.agents.arm.oracle import OracleAgent
from motorlearn.agents.catalogue import make_agent
from motorlearn.agents.planning.cost import LeastSquares
from motorlearn.agents.planning.problem import Problem
from motorlearn.arrays import Array


def true_problem(name: str, **options: Any) -> tuple[Problem, Array]:
    """The problem that the task ``name`` poses, and the guess that agents start from.

    That keeps the starting torques if the task shows them, and is no torque otherwise.
    """
    env = gym.make(f"motorlearn/{name}-v0", **options)
    oracle = make_agent("oracle", env, seed=0)
    assert isinstance(oracle, OracleAgent)
    layout, observation = oracle.layout, env.reset(seed=0)[0]
    start, task = layout.state(observation), layout.task
    problem = Problem(
        oracle.dynamics,
        LeastSquares(task.objective),
        start,
        -layout.limits,
        layout.limits,
        context=layout.context(observation),
    )
    return problem, np.tile(layout.idle(start), (task.horizon, 1))
