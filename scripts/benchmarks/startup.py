"""Starting up, compiling, saving and loading."""

import dataclasses
import os
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from motorlearn.agents.catalogue import load_agent, make_agent
from motorlearn.scripts.benchmarks.measure import Row, cpu_seconds, peak_mb

_FIRST_STEP = (
    "import gymnasium as gym{}; env = gym.make({!r}); env.reset(); "
    "env.step(env.action_space.sample())"
)
_COMMAND = "from motorlearn.scripts.cli import main; main({!r})"
_ARM = "motorlearn/TwoLinkArm-v0"


def run(quick: bool) -> Iterator[Row]:
    yield from _starting(2 if quick else 9)
    with TemporaryDirectory() as folder:
        if not quick:
            yield from _compiling(Path(folder))
        yield from _storing(Path(folder, "hyperbf.npz"), "hyperbf", 50 if quick else 150)
        if find_spec("stable_baselines3"):
            yield from _storing_beside_stable_baselines(Path(folder), 2000 if quick else 50_000)


def _report(code: str, quantity: str, variables: dict[str, str]) -> float:
    """Run ``code`` in a fresh interpreter, which prints ``quantity`` as it exits."""
    report = f"import atexit, time, tracemalloc; atexit.register(lambda: print('', {quantity})); "
    command, env = [sys.executable, "-c", report + code], os.environ | variables
    return float(
        subprocess.run(command, env=env, capture_output=True, check=True).stdout.split()[-1]
    )


def _process_seconds(code: str, repeats: int = 1, **variables: str) -> float:
    """The least CPU time of several fresh interpreters."""
    return min(_report(code, "time.process_time()", variables) for _ in range(repeats))


def _process_mb(code: str) -> float:
    return _report(code, "tracemalloc.get_traced_memory()[1] / 1e6", {"PYTHONTRACEMALLOC": "1"})


def _starting(repeats: int) -> Iterator[Row]:
    floor = "import gymnasium", 1000 * _process_seconds("import gymnasium", repeats)
    acrobot = "Acrobot-v1", 1000 * _process_seconds(_FIRST_STEP.format("", "Acrobot-v1"), repeats)
    for job, code, peer in [
        ("import motorlearn", "import motorlearn", floor),
        ("motorlearn --help", _COMMAND.format(["-h"]), floor),
        ("motorlearn list", _COMMAND.format(["list"]), ("", None)),
        ("first make and step, compiled before", _FIRST_STEP.format(", motorlearn", _ARM), acrobot),
    ]:
        yield Row(job, 1000 * _process_seconds(code, repeats), "ms", *peer, _process_mb(code))


def _compiling(folder: Path) -> Iterator[Row]:
    step = _FIRST_STEP.format(", motorlearn", _ARM)
    cold = _process_seconds(step, NUMBA_CACHE_DIR=str(folder / "step"))
    yield Row("first make and step, empty cache", cold, "s")
    train = _COMMAND.format(
        ["train", _ARM, "--steps=150", f"--out={folder / 'run'}", "--overwrite"]
    )
    cold, warm = (_process_seconds(train, NUMBA_CACHE_DIR=str(folder / "train")) for _ in range(2))
    yield Row("train hyperbf for 3 trials, compiled before", warm, "s")
    yield Row("compiling in the first such train", cold - warm, "s")


def _storing(path: Path, name: str, steps: int, **options: Any) -> Iterator[Row]:
    agent = make_agent(name, _ARM, seed=0, **options).learn(steps)
    for verb, job in {"save": lambda: agent.save(path), "load": lambda: load_agent(path)}.items():
        title = f"{verb} {name} after {steps:,} steps"
        yield Row(title, 1000 * cpu_seconds(job), "ms", peak_mb=peak_mb(job))


def _storing_beside_stable_baselines(folder: Path, steps: int) -> Iterator[Row]:
    """Both keep the networks, the optimisers and the replay buffer of a run that is warming up."""
    import gymnasium as gym
    from stable_baselines3 import SAC

    options = {"learning_starts": steps - 10, "buffer_size": steps}
    sizes = {"net_arch": [64, 64]}
    peer = SAC("MlpPolicy", gym.make(_ARM), policy_kwargs=sizes, device="cpu", **options)  # type: ignore[arg-type]
    peer.learn(steps)

    def save() -> None:
        peer.save(folder / "peer.zip")
        peer.save_replay_buffer(folder / "replay.pkl")

    def load() -> None:
        model = SAC.load(folder / "peer.zip", gym.make(_ARM), device="cpu")
        model.load_replay_buffer(folder / "replay.pkl")

    rows = _storing(folder / "sac.npz", "sac", steps, **options)
    for row, job in zip(rows, (save, load), strict=True):
        yield dataclasses.replace(row, peer="Stable-Baselines3", peer_value=1000 * cpu_seconds(job))
