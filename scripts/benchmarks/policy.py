"""The fast policy: its return beside the planner's, and its time beside Stable-Baselines3's."""

import math
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from motorlearn.agents.catalogue import make_agent
from motorlearn.agents.evaluation import evaluate
from motorlearn.agents.learner.planning_agent import PlanningAgent
from motorlearn.agents.world import Env
from motorlearn.scripts.benchmarks.measure import Row, cpu_seconds
from motorlearn.scripts.benchmarks.untold import control_env

BATCHES = (1, 8, 256)
_CALLS = 200


class Task(NamedTuple):
    """An environment, the steps of practice, the episodes that are scored, and any package."""

    make: Callable[[], Env]
    steps: int
    episodes: int
    needs: str = "gymnasium"


TASKS = {
    "Pendulum-v1": Task(partial(gym.make, "Pendulum-v1"), 400, 10),
    "CartPole-v1": Task(partial(gym.make, "CartPole-v1"), 1000, 2),
    "TwoLinkArm-v0": Task(partial(gym.make, "motorlearn/TwoLinkArm-v0"), 150, 1),
    "Reacher-v5": Task(partial(gym.make, "Reacher-v5"), 500, 10, "mujoco"),
    "cartpole-swingup": Task(partial(control_env, "cartpole-swingup"), 1000, 3, "shimmy"),
    "RunningMachine-v0": Task(partial(gym.make, "motorlearn/RunningMachine-v0"), 300, 1),
}


def run(quick: bool) -> Iterator[Row]:
    # Defaults were chosen on seeds from 100.
    yield from speed()
    for name in [*TASKS][: 1 if quick else None]:
        if find_spec(TASKS[name].needs):
            yield from returns(name, range(1 if quick else 3))
        else:
            yield Row(f"{name}: skipped, as {TASKS[name].needs} is not installed", math.nan, "")


def returns(name: str, seeds: range) -> Iterator[Row]:
    """Each seed's policy beside its own planner, on the same episodes."""
    task = TASKS[name]
    for seed in seeds:
        agent = make_agent("hyperbf", task.make(), seed).learn(task.steps)
        assert isinstance(agent, PlanningAgent)
        planned = evaluate(agent, task.make(), task.episodes).mean_return
        agent.settings, start = replace(agent.settings, feedback="policy"), time.process_time()
        assert agent.policy is not None
        job = f"{name}, seed {seed}: made in {time.process_time() - start:.1f} s"
        earned = evaluate(agent, task.make(), task.episodes).mean_return
        yield Row(job, earned, "return", "planner", planned, higher_is_better=planned > 0)


def speed() -> Iterator[Row]:
    """``predict`` on Pendulum-v1, and ONNX Runtime's actions from the exported file."""
    agent = make_agent("hyperbf", "Pendulum-v1", 0, feedback="policy").learn(200)
    sac: Any = make_agent("sac", "Pendulum-v1", 0)
    agent.world.observation_space.seed(0)
    seen = np.array([agent.world.observation_space.sample() for _ in range(max(BATCHES))])
    for size in BATCHES:
        batch = seen[0] if size == 1 else seen[:size]
        ours = _microseconds(partial(agent.predict, batch))
        theirs = _microseconds(partial(sac._learner.model.predict, batch, deterministic=True))
        yield Row(f"predict, {size} at once", ours, "µs", "Stable-Baselines3 SAC", theirs)
    if find_spec("onnx") and find_spec("onnxruntime"):
        from onnxruntime import InferenceSession

        with tempfile.TemporaryDirectory() as folder:
            agent.export(path := Path(folder, "policy.onnx"))
            actions = InferenceSession(path).run(None, {"observation": seen})[0]
        gap = float(np.abs(actions - agent.predict(seen)[0]).max())
        yield Row("ONNX Runtime's greatest difference from predict", gap, "N·m")


def _microseconds(call: Callable[[], object]) -> float:
    return 1e6 * cpu_seconds(lambda: [call() for _ in range(_CALLS)], repeats=5) / _CALLS
