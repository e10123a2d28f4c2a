"""Atkeson's figure 2: learning curves of three local models on a two-joint arm."""

from collections.abc import Iterator
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import RecordEpisodeStatistics
from matplotlib.figure import Figure

from motorlearn.agents.catalogue import make_agent
from motorlearn.agents.thesis.feedforward import LOCAL_MODELS, FeedforwardAgent
from motorlearn.arrays import Array, Data
from motorlearn.scripts.reproduce.finding import Experiment, Finding

MOVEMENTS = 10
PATIENCE = 60  # movements that nearest neighbour gets, to show whether it stalls
CONTROLLERS = {"good": (2.5, 0.25), "poor": (0.25, 0.05)}  # stiffness, damping
ARMS: tuple[Data, ...] = (
    {},
    {"centre": (1.0, 0.4), "radius": 0.25, "masses": (1.3, 0.8)},
    {"centre": (1.1, -0.5), "radius": 0.2, "masses": (0.8, 1.2)},
)


def learning_curves(regressor: str, controller: str, movements: int) -> tuple[Array, Array]:
    """The RMS torque error and the cost of each movement, as medians over the arms."""
    stiffness, damping = CONTROLLERS[controller]
    errors, costs = [], []
    for options in ARMS:
        env = RecordEpisodeStatistics(gym.make("motorlearn/TwoLinkCircle-v0", **options))
        agent = make_agent(
            "feedforward",
            env,
            seed=0,
            regressor=regressor,
            stiffness=stiffness,
            damping=damping,
            capacity=10**6,
        )
        assert isinstance(agent, FeedforwardAgent)
        errors.append(agent.learn(movements * agent.task.horizon).torque_errors)
        costs.append(-np.array(env.return_queue))
    return np.median(errors, axis=0), np.median(costs, axis=0)


def figure_2(folder: Path) -> Iterator[Finding]:
    """The torque error is what the PD controller has to add to the model's torque."""
    figure = Figure(figsize=(9, 6), layout="constrained")
    columns = figure.subplots(2, 2, sharex=True, sharey="row").T
    for controller, axes in zip(CONTROLLERS, columns, strict=True):
        errors, costs = {}, {}
        for name in LOCAL_MODELS:
            movements = PATIENCE if name == "nearest" else MOVEMENTS
            errors[name], costs[name] = learning_curves(name, controller, movements)
            for axis, curve in zip(axes, (errors[name], costs[name]), strict=True):
                axis.semilogy(np.arange(1, MOVEMENTS + 1), curve[:MOVEMENTS], "o-", label=name)
        axes[0].set(title=f"A {controller} PD controller", ylabel="RMS torque error (N·m)")
        axes[1].set(xlabel="Movement", ylabel="Tracking cost")
        axes[0].legend()

        means = [float(np.exp(np.log(curve[1:6]).mean())) for curve in errors.values()]
        yield Finding(
            "Atkeson, figure 2",
            f"Torque error over movements 2 to 6, {controller} PD controller (geometric mean)",
            "nearest > linear > quadratic",
            ", ".join(f"{name} {mean:.2g}" for name, mean in zip(errors, means, strict=True)),
            means[0] > means[1] > means[2],
        )

    # The loop leaves the poor controller's curves.
    stuck, earlier = (
        errors["nearest"][-10:].mean(),
        errors["nearest"][PATIENCE // 2 - 10 :][:10].mean(),
    )
    local = max(errors["linear"][-1], errors["quadratic"][-1])
    yield Finding(
        "Atkeson, section 4",
        "Nearest neighbour under a poor PD controller",
        "stuck at a non-zero error, which a local model removes",
        f"{earlier:.2g} N·m by movement {PATIENCE // 2} and {stuck:.2g} by {PATIENCE}; "
        f"local models at most {local:.2g} by {MOVEMENTS}",
        bool(stuck > 0.5 * earlier and stuck > 10 * local),
    )
    figure.savefig(folder / "atkeson-figure-2.png", dpi=120)


EXPERIMENTS: dict[str, Experiment] = {"atkeson-figure-2": figure_2}
