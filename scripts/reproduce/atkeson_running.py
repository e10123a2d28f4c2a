"""Atkeson's running machine: local models that improve on a mistuned Raibert law, hop by hop."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure

from motorlearn.agents.catalogue import make_agent
from motorlearn.agents.evaluation import evaluate
from motorlearn.agents.models.local import LocalRegression
from motorlearn.agents.thesis.feedforward import LOCAL_MODELS
from motorlearn.arrays import Array, Data
from motorlearn.scripts.reproduce.finding import Experiment, Finding

MACHINE = "motorlearn/RunningMachine-v0"
RUNS = 4
MISTUNED: Data = {"neutral_gain": 0.2, "speed_gain": 0.03}


class Run(NamedTuple):
    """One episode: each hop's desired speed and the speed that it reached, and the return."""

    desired: Array
    speeds: Array
    total_reward: float


def practise(degree: int, runs: int) -> list[Run]:
    """The mistuned law makes the first run. Then a local inverse model chooses every placement.

    The model maps the state at an apex and the speed at the next to the placement between them.
    It stores each hop as it happened, and is asked about the speed that should happen.
    """
    env = gym.make(MACHINE)
    teacher = make_agent("raibert", env, seed=0, **MISTUNED)
    model = LocalRegression(degree=degree, neighbours=None if degree else 1)
    results: list[Run] = []
    for _ in range(runs):
        observation, over = env.reset(seed=0)[0], False
        inputs, actions, hops = [], [], []
        while not over:
            action = model.predict([observation]) if results else teacher.predict(observation)[0]
            after, reward, fell, cut_off, _ = env.step(action)
            hops.append((observation[-1], after[1], reward))
            inputs.append(np.append(observation[:-1], after[1]))
            actions.append(np.clip(action[0], -1, 1))
            if results and not fell:
                model.partial_fit(inputs[-1:], actions[-1:])
            observation, over = after, fell or cut_off
        if not results:
            model.fit(inputs, actions)
        desired, speeds, rewards = np.array(hops).T
        results.append(Run(desired, speeds, float(rewards.sum())))
    return results


def running(folder: Path) -> Iterator[Finding]:
    """Local models improve a running machine at following a series of desired speeds."""
    practice = {name: practise(degree, RUNS) for name, degree in LOCAL_MODELS.items()}
    tuned = evaluate(make_agent("raibert", MACHINE, seed=0), MACHINE, episodes=1).mean_return
    _plot(practice, tuned).savefig(folder / "atkeson-running.png", dpi=120)
    for name in ("linear", "quadratic"):
        returns = [run.total_reward for run in practice[name]]
        yield Finding(
            "Atkeson, section 3",
            f"Return in each run of 40 hops, with {name} local models after the first",
            "improved",
            f"{', '.join(f'{each:.1f}' for each in returns)}; the tuned law earns {tuned:.1f}",
            min(returns[1:]) > returns[0],
        )
    last = {name: runs[-1].total_reward for name, runs in practice.items()}
    yield Finding(
        "Atkeson, section 4",
        f"Return in run {RUNS}, taught by a poor controller",
        "nearest neighbour gets stuck, and local models do not",
        ", ".join(f"{name} {each:.1f}" for name, each in last.items()),
        last["nearest"] < tuned < min(last["linear"], last["quadratic"]),
    )


def _plot(practice: dict[str, list[Run]], tuned: float) -> Figure:
    figure = Figure(figsize=(10, 4), layout="constrained")
    speeds, returns = figure.subplots(1, 2, width_ratios=(2, 1))
    first, second = practice["linear"][:2]
    speeds.stairs(first.desired, np.arange(len(first.desired) + 1) + 0.5, baseline=None, color="k")
    speeds.patches[0].set_label("desired")
    for run, label, colour in ((first, "mistuned law", "grey"), (second, "linear, run 2", "C1")):
        speeds.plot(np.arange(len(run.speeds)) + 1, run.speeds, "o-", color=colour, label=label)
    speeds.set(xlabel="Hop", ylabel="Speed at the apex (m/s)")
    numbers = np.arange(1, RUNS + 1)
    for name, runs in practice.items():
        returns.plot(numbers, [run.total_reward for run in runs], "o-", label=name)
    returns.axhline(tuned, color="grey", linestyle="--", label="tuned law")
    returns.set(xlabel="Run", ylabel="Return", xticks=numbers)
    speeds.legend()
    returns.legend()
    return figure


EXPERIMENTS: dict[str, Experiment] = {"atkeson-running": running}
