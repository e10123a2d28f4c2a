"""Thesis 4.6.4: the optimal-control networks."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.signal import cont2discrete

from motorlearn.agents.planning.standalone import plan
from motorlearn.agents.thesis.networks import AugmentedLagrangeNetwork, Relaxation
from motorlearn.agents.thesis.relax import relax
from motorlearn.arrays import Array
from motorlearn.objective import Steps
from motorlearn.scripts.reproduce.arm_motion import DT, Motion, optimum, plot_motions
from motorlearn.scripts.reproduce.finding import Experiment, Finding
from motorlearn.scripts.true_problem import true_problem

# Eq. 4.44, for six seconds at 50 Hz, with the cost summed times dt, as in eq. 4.24.
# That factor leaves the optimum alone, but sets how fast the units move beside the costates.
A, B, *_ = cont2discrete(tuple(map(np.array, ([[0, 1], [2, -1]], [[0], [1]], [[0, 0]], [[0]]))), DT)
Q, R, START, STEPS = DT * np.diag([2.0, 1.0]), DT * 0.5, np.array([-4.0, 4.0]), 300
TIME_CONSTANTS = {"projection": 0.01, "lagrange": 0.001}  # 1/ε, in ms


def _riccati() -> tuple[Array, Array]:
    """The optimal states and controls, by the textbook recursion and none of our planners."""
    value, gains = Q, []
    for _ in range(STEPS):
        gains.append(np.linalg.solve(R + B.T @ value @ B, B.T @ value @ A))
        value = Q + A.T @ value @ (A - B @ gains[-1])
    states, controls = [START], []
    for gain in reversed(gains):
        controls.append(-gain @ states[-1])
        states.append(A @ states[-1] + B @ controls[-1])
    return np.array(states), np.array(controls)


def _relax_kirk(network: str) -> Relaxation:
    return relax(
        lambda x, u: x @ A.T + u @ B.T,
        lambda steps: np.hstack([steps.next_state @ np.sqrt(Q), np.sqrt(R) * steps.control]),
        START,
        np.zeros(STEPS),
        network=network,
        vectorized=True,
    )


def _settling_time(course: Relaxation) -> float:
    """When the units have gone all but a thousandth of their way, in time constants."""
    gone = np.cumsum(course.speeds * np.diff(course.times))
    return float(course.times[1:][np.searchsorted(gone, 0.999 * gone[-1])])


def figures_4_18_to_4_21(folder: Path) -> Iterator[Finding]:
    """The projection and Lagrange networks on an unstable linear system."""
    (states, controls), times = _riccati(), DT * np.arange(STEPS + 1)
    figure, settling = Figure(figsize=(11, 7), layout="constrained"), {}
    for network, number, (left, right) in zip(
        TIME_CONSTANTS, (18, 20), figure.subplots(2, 2), strict=True
    ):
        course = _relax_kirk(network)
        left.plot(times, course.states, label=["x₁", "x₂"])
        left.plot(times[:-1], course.controls, label="u")
        clock = TIME_CONSTANTS[network] * course.times[1:]
        if network == "projection":
            right.loglog(clock, course.energies[1:])
        else:
            left.plot(times[1:], course.costates, "--", label=["λ₁", "λ₂"])
            right.loglog(clock, course.speeds)
        left.plot(times, states, "k:", times[:-1], controls, "k:")
        left.set(title=f"Figure 4-{number}: {network}, on Riccati's (dotted)", xlabel="Time (s)")
        left.legend()
        shown = "Energy" if network == "projection" else "Norm of the rates of change"
        right.set(title=f"Figure 4-{number + 1}", xlabel="Network time (ms)", ylabel=shown)

        gap = max(np.abs(course.states - states).max(), np.abs(course.controls - controls).max())
        yield Finding(
            f"Figure 4-{number}",
            f"The {network} network's largest gap from the Riccati solution",
            "similar trajectories",
            f"{gap:.1e}",
            bool(gap < 1e-4),
        )
        settling[network] = _settling_time(course)
        taken, limit = TIME_CONSTANTS[network] * settling[network], 2 if number == 18 else 1
        yield Finding(
            f"Figure 4-{number + 1}",
            f"Time to settle, with a time constant of {TIME_CONSTANTS[network]} ms",
            "a small fraction of the 20 ms sample" if number == 18 else "under 1 ms",
            f"{taken:.2g} ms",
            taken < limit,
        )
    figure.savefig(folder / "figures-4-18-to-4-21.png")
    ratio = settling["lagrange"] / settling["projection"]
    yield Finding(
        "Figure 4-21",
        "The Lagrange network's time constants to settle, over the projection network's",
        "an order of magnitude",
        f"{ratio:.0f} times",
        3 < ratio < 30,
    )


def equation_4_23(folder: Path) -> Iterator[Finding]:
    """With a weak penalty, the network makes the state vanish and spends no control."""

    def objective(steps: Steps) -> Array:
        return np.hstack([steps.next_state, steps.control])

    problem: Any = (lambda x, u: 0.9 * x + 0.1 * u, objective, [1.0], np.zeros(10))
    best, figure = plan(*problem), Figure(layout="constrained")
    axis, firsts = figure.subplots(), {}
    axis.plot(best.states, "k", label="optimum")
    for penalty in (0.01, 1.0, 100.0):
        course = relax(*problem, network="penalty", penalty=penalty)
        axis.plot(course.states, "o--", label=f"κ = {penalty:g}")
        firsts[penalty] = course.states[1, 0]
    axis.set(title="The penalty network's states", xlabel="Step")
    axis.legend()
    figure.savefig(folder / "equation-4-23.png")
    found = [*firsts.values(), best.states[1, 0]]
    yield Finding(
        "Eq. 4.23",
        "x₁ in the penalty network with κ = 0.01, 1 and 100, and at the optimum",
        "near 0 if κ is small, against the dynamics",
        ", ".join(f"{x:.3f}" for x in found),
        bool(found[0] < 0.05 and (np.diff(found) > 0).all()),
    )


def figures_4_23_and_4_24(folder: Path) -> Iterator[Finding]:
    """The augmented Lagrange network on the circle."""
    problem, guess = true_problem("TwoLinkCircle")
    course = AugmentedLagrangeNetwork(penalty=100.0).relax(problem, guess)
    # Its controls are played on the true arm with no feedback, so that no defect can help it.
    motion = Motion.of(problem, *problem.run(course.controls))
    shown = {"optimum": optimum("TwoLinkCircle"), "augmented Lagrange network": motion}
    plot_motions(folder / "figure-4-23.png", shown)
    figure = Figure(layout="constrained")
    axis = figure.subplots()
    axis.loglog(0.01 * course.times[1:], course.speeds)
    axis.set(xlabel="Network time (ms)", ylabel="Norm of the rates of change")
    figure.savefig(folder / "figure-4-24.png")
    error = motion.circle_errors().max()
    yield Finding(
        "Figure 4-23",
        "The hand's largest error under the augmented network's controls",
        "tracks, with some residual error",
        f"{1e3 * error:.2g} mm",
        bool(course.settled and error < 0.01),
    )


EXPERIMENTS: dict[str, Experiment] = {
    "equation-4.23": equation_4_23,
    "figures-4-18-to-4-21": figures_4_18_to_4_21,
    "figures-4-23-and-4-24": figures_4_23_and_4_24,
}
