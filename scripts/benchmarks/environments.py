"""Environment steps, vector steps and rendering, beside Gymnasium and gymnax."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import gymnasium as gym
import numpy as np

from motorlearn.registration import ENVIRONMENTS
from motorlearn.scripts.benchmarks.measure import Row, cpu_seconds, peak_mb

# A running machine's step is 20 substeps, or a hop of about 1,000, so larger jobs take minutes.
_HOPS, _MOST_RUNNERS = "RunningMachine-v0", 1024


def run(quick: bool) -> Iterator[Row]:
    yield from _singles(300 if quick else 10_000)
    for size in (8, 1024) if quick else (8, 1024, 65_536):
        yield from _vectors(size, 20 if quick else 102 if size > 1024 else 510)
    yield from _frames(10 if quick else 250)
    if not quick:
        for name in (name for name in ENVIRONMENTS if _peer_of(name) != "Hopper-v5"):
            one, two = _threaded_rates(f"motorlearn/{name}")
            yield _rate(f"{name} × 65,536, two threads, wall clock", two, "one thread", one)


def _rate(
    job: str,
    rate: float,
    peer: str,
    peer_rate: float | None,
    memory: float | None = None,
    unit: str = "steps/s",
) -> Row:
    return Row(job, rate, unit, peer, peer_rate, memory, higher_is_better=True)


def _peer_of(name: str) -> str:
    if name.startswith("RunningMachine"):
        return "Hopper-v5"
    if name in ("Basketball-v0", "RacquetBounce-v0"):
        return "CartPole-v1"
    return "Pendulum-v1" if name == "OneLinkArm-v0" else "Acrobot-v1"


def _actions(env: Any, count: int) -> list[Any]:
    """Uniformly random actions. A few batches are reused, so that memory is not what is timed."""
    env.action_space.seed(0)
    drawn = [env.action_space.sample() for _ in range(min(count, 64))]
    return [drawn[index % len(drawn)] for index in range(count)]


def _singles(steps: int) -> Iterator[Row]:
    peers = {peer: _single(peer, steps)[0] for peer in set(map(_peer_of, ENVIRONMENTS))}
    for name in ENVIRONMENTS:
        peer, (rate, memory) = _peer_of(name), _single(f"motorlearn/{name}", steps)
        yield _rate(name, rate, peer, peers[peer], memory)


def _single(name: str, steps: int, draw: bool = False) -> tuple[float, float]:
    """Steps a second, and the peak memory."""
    with gym.make(name, render_mode="rgb_array" if draw else None) as env:
        actions = _actions(env, steps)

        def job() -> None:
            env.reset(seed=0)
            for action in actions:
                _, _, terminated, truncated, _ = env.step(action)
                if draw:
                    env.render()
                if terminated or truncated:
                    env.reset()

        seconds, memory = cpu_seconds(job, 5), peak_mb(job)
    return steps / seconds, memory


def _frames(count: int) -> Iterator[Row]:
    ours = {name: _single(f"motorlearn/{name}", count, draw=True) for name in ENVIRONMENTS}
    peer, _ = _single("Acrobot-v1", count, draw=True)
    for name, (rate, memory) in ours.items():
        yield _rate(f"{name} rgb_array", rate, "Acrobot-v1", peer, memory, "frames/s")


def _vectors(size: int, steps: int) -> Iterator[Row]:
    peers: dict[str, tuple[str, float | None]] = {}
    for peer in set(map(_peer_of, ENVIRONMENTS)):
        if peer == "CartPole-v1":
            job, transitions = _vector_job(gym.make_vec(peer, size), steps)
            peers[peer] = (f"Gymnasium vector {peer}", transitions / cpu_seconds(job, 6))
        elif peer == "Hopper-v5":
            peers[peer] = (f"one {peer}, which has no native vector", _single(peer, steps)[0])
        elif find_spec("gymnax"):
            peers[peer] = (f"gymnax {peer}", _gymnax_rate(peer, size, steps))
        else:
            peers[peer] = ("skipped: gymnax is not installed", None)
    for name in ENVIRONMENTS:
        if size > _MOST_RUNNERS and _peer_of(name) == "Hopper-v5":
            continue
        env = gym.make_vec(f"motorlearn/{name}", size, threads=1)
        job, transitions = _vector_job(env, min(steps, 20) if name == _HOPS else steps)
        rate = transitions / cpu_seconds(job, 6)
        yield _rate(f"{name} × {size:,}", rate, *peers[_peer_of(name)], peak_mb(job))


def _vector_job(env: Any, steps: int) -> tuple[Callable[[], None], int]:
    """A run of ``steps`` calls, and how many transitions it has, leaving out the resets."""
    actions = _actions(env, steps)
    env.reset(seed=0)
    ends = sum(np.count_nonzero(np.logical_or(*env.step(batch)[2:4])) for batch in actions[:-1])

    def job() -> None:
        env.reset(seed=0)
        for batch in actions:
            env.step(batch)

    return job, steps * env.num_envs - int(ends)


def _threaded_rates(name: str) -> list[float]:
    """On one thread and on two, by the quickest episode, which other programs disturbed least."""
    runs = [_vector_job(gym.make_vec(name, 65_536, threads=count), 51) for count in (1, 2)]
    rates = [0.0, 0.0]
    for _ in range(20):
        for index, (job, transitions) in enumerate(runs):
            start = time.perf_counter()
            job()
            rates[index] = max(rates[index], transitions / (time.perf_counter() - start))
    return rates


def _gymnax_rate(name: str, size: int, steps: int) -> float:
    """gymnax at its best: float32, one random key a step, and all compiled under ``lax.scan``."""
    with _one_core():
        import gymnax
        import jax

        env, options = gymnax.make(name)
        keys = jax.random.split(jax.random.key(0), (steps, size))
        inputs = (keys[:, 0], jax.vmap(jax.vmap(env.action_space(options).sample))(keys))
        _, start = jax.vmap(env.reset, in_axes=(0, None))(keys[0], options)
        step_all = jax.vmap(env.step, in_axes=(None, 0, 0, None))

        def step(state: Any, given: Any) -> Any:
            observation, state, reward, *_ = step_all(given[0], state, given[1], options)
            return state, (observation, reward)

        roll = jax.jit(lambda state, inputs: jax.lax.scan(step, state, inputs))
        return size * steps / cpu_seconds(lambda: jax.block_until_ready(roll(start, inputs)), 6)


@contextmanager
def _one_core() -> Iterator[None]:
    """XLA starts a thread for each core that it may use, and they add CPU time but little speed."""
    if sys.platform != "linux":
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
