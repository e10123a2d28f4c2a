"""Each agent's learn and predict on each kind of task, the baselines beside their own library."""

import dataclasses
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any

import gymnasium as gym
import numpy as np

from motorlearn.agents.catalogue import AGENTS, make_agent
from motorlearn.agents.evaluation import Policy
from motorlearn.scripts.benchmarks.measure import Row, cpu_seconds, peak_mb

# For each kind of task, an environment and the steps of practice.
_TASKS = {
    "arm": ("motorlearn/TwoLinkCircle-v0", 150),
    "shot": ("motorlearn/Basketball-v0", 150),
    "cycle": ("motorlearn/RacquetBounce-v0", 2000),
    "running": ("motorlearn/RunningMachineTorque-v0", 100),
    "general": ("Pendulum-v1", 200),
    "any": ("Pendulum-v1", 400),
}
_PPO_STEPS = 4096  # Two rollouts, since it learns nothing from less than one
_QUICK_STEPS = {"any": 120}  # Past the baselines' warm-up
_ACTIONS, _BATCH = 50, 8


def run(quick: bool) -> Iterator[Row]:
    for name, entry in AGENTS.items():
        if entry.baseline and not find_spec("sb3_contrib"):
            yield Row(f"{name}: skipped, as the baselines extra is not installed", np.nan, "")
            continue
        for kind, place in entry.classes.items():
            env, steps = _TASKS["running" if place.startswith("running.") else kind]
            steps = _PPO_STEPS if name == "ppo" else steps
            yield from _agent(
                name, env, _QUICK_STEPS.get(kind, 50) if quick else steps, 1 if quick else 2
            )


def _agent(name: str, env: str, steps: int, repeats: int) -> Iterator[Row]:
    title = f"{name} on {env.removeprefix('motorlearn/')}"
    ours = _jobs(lambda: make_agent(name, env, seed=0), env, steps)
    theirs = _jobs(_library_model(name, env), env, steps) if AGENTS[name].baseline else {}
    for what, (job, count) in ours.items():
        memory = peak_mb(job)  # This first call also compiles.
        row = Row(f"{title}: {what}", _each(job, count, repeats), "µs each", peak_mb=memory)
        if theirs:
            peer = _each(*theirs[what], repeats)
            row = dataclasses.replace(row, peer="Stable-Baselines3", peer_value=peer)
        yield row


def _each(job: Callable[[], object], count: int, repeats: int) -> float:
    return 1e6 * cpu_seconds(job, repeats) / count


def _jobs(
    make: Callable[[], Any], env: str, steps: int
) -> dict[str, tuple[Callable[[], object], int]]:
    """What to time, each with the number of steps or observations that it covers."""
    agent: Policy = make().learn(steps)
    episodes = _observations(agent, env)
    seen = np.concatenate(episodes)
    batch = seen[np.linspace(0, len(seen) - 1, _BATCH).astype(int)]

    def follow() -> None:
        for episode in episodes:
            state = None
            for observation in episode:
                _, state = agent.predict(observation, state, deterministic=True)

    return {
        f"learn {steps:,} steps": (lambda: make().learn(steps), steps),
        "predict through episodes": (follow, len(seen)),
        f"predict {_BATCH} with no state": (
            lambda: agent.predict(batch, deterministic=True),
            _BATCH,
        ),
    }


def _observations(agent: Policy, name: str) -> list[list[Any]]:
    """What the agent acts on in the first steps of its own episodes."""
    env = gym.make(name)
    episodes: list[list[Any]] = []
    while sum(map(len, episodes)) < _ACTIONS:
        episode, state, ends = [env.reset(seed=len(episodes))[0]], None, [False]
        while not any(ends) and len(episode) <= _ACTIONS:
            action, state = agent.predict(episode[-1], state, deterministic=True)
            observation, _, *ends = env.step(action)[:4]
            episode.append(observation)
        episodes.append(episode[:-1])
    return episodes


def _library_model(name: str, env: str) -> Callable[[], Any]:
    """Makes the library's own class, with the same networks and as many updates as ours."""
    import sb3_contrib
    import stable_baselines3 as sb3

    kinds = {"sac": sb3.SAC, "td3": sb3.TD3, "ppo": sb3.PPO}
    kind: Any = (kinds | {"tqc": sb3_contrib.TQC, "crossq": sb3_contrib.CrossQ})[name]
    policy = {"net_arch": list(make_agent(name, env).settings.net_arch)}
    return lambda: kind("MlpPolicy", gym.make(env), policy_kwargs=policy, seed=0, device="cpu")
