"""An arm task on its exact dynamics, for scoring planners and what agents learn."""

from typing import Any

import gymnasium as gym
import numpy as np

from motorlearn.agents.catalogue import make_agent
from motorlearn.agents.learner.oracle import Oracle
from motorlearn.agents.planning.cost import LeastSquares
from motorlearn.agents.planning.problem import Problem
from motorlearn.arrays import Array


def true_problem(name: str, **options: Any) -> tuple[Problem, Array]:
    """The problem that the task ``name`` poses, and the guess that agents start from.

    That keeps the starting torques if the task shows them, and is no torque otherwise.
    """
    env = gym.make(f"motorlearn/{name}-v0", **options)
    oracle = make_agent("oracle", env, seed=0)
    assert isinstance(oracle, Oracle)
    space, observation = oracle.space, env.reset(seed=0)[0]
    start, task = space.states(observation), oracle.task
    assert task is not None
    problem = Problem(
        oracle.dynamics,
        LeastSquares(task.objective),
        start,
        -space.limits,
        space.limits,
        context=space.context(observation),
    )
    return problem, np.tile(space.idle(start), (task.horizon, 1))
