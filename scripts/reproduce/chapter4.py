"""Thesis chapter 4: learning optimal moves, feedback about them, and the gymnast."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np

from motorlearn.agents.catalogue import make_agent
from motorlearn.agents.learner.planning_agent import PlanningAgent
from motorlearn.agents.planning.catalogue import make_feedback, make_planner
from motorlearn.agents.planning.closed_loop import closed_loop
from motorlearn.agents.thesis.extremals import Extremals
from motorlearn.scripts.reproduce.arm_motion import (
    DT,
    STEPS,
    Motion,
    optimum,
    perform,
    plot_motions,
    thesis_agent,
)
from motorlearn.scripts.reproduce.finding import Experiment, Finding
from motorlearn.scripts.true_problem import true_problem

SEEDS = range(10, 20)
FEW_SEEDS = SEEDS[:3]
WARM_UP_TRIALS = 3  # that hold the two-link arm's first 120 points
MOVES = {"4-10": {}, "4-12": {"start": (0.4, -0.6), "goal": (1.4, -0.6)}}


def _median(motions: list[Motion]) -> Motion:
    """The motion of median cost; of two in the middle, the worse."""
    return sorted(motions, key=lambda motion: motion.cost)[len(motions) // 2]


def figure_4_4(folder: Path) -> Iterator[Finding]:
    """The one-link move, learned by the thesis's recipe."""
    ideal = optimum("OneLinkArm")
    motions = [perform(thesis_agent("OneLinkArm", seed).learn(STEPS)) for seed in SEEDS]
    learned, t = _median(motions), DT * np.arange(STEPS + 1)[:, None]
    angles = np.pi / 2 * (10 * t**3 - 15 * t**4 + 6 * t**5)
    speeds = np.pi / 2 * 30 * (t * (1 - t)) ** 2
    jerk = Motion(angles, speeds, np.full((STEPS, 1), np.nan), np.full(STEPS, np.nan))
    shown = {"exact model": ideal, "learned": learned, "minimum jerk": jerk}
    plot_motions(folder / "figure-4-4.png", shown)
    excess = np.array([motion.cost for motion in motions]) / ideal.cost - 1
    yield Finding(
        "Figure 4-4",
        f"Cost over the optimum after 50 points, median (worst) of {len(SEEDS)} seeds",
        "very near it after 50 points and one trial",
        f"{np.median(excess):.2%} ({excess.max():.2%})",
        bool(np.median(excess) < 0.05),
    )
    gap = np.abs(ideal.angles - angles).max()
    yield Finding(
        "Figure 4-4",
        "Largest gap between the least torque change and the least jerk",
        "very close",
        f"{gap:.3f} rad of 1.571",
        bool(gap < 0.05 * np.pi / 2),
    )


def figures_4_10_to_4_12(folder: Path) -> Iterator[Finding]:
    """The two-link moves, learned by the thesis's recipe. Figure 4-11 is 4-10's cost panel."""
    for number, options in MOVES.items():
        ideal, runs = optimum("TwoLinkArm", **options), []
        for seed in SEEDS[:5]:
            agent = thesis_agent("TwoLinkArm", seed, **options)
            runs.append([perform(agent.learn(STEPS)) for _ in range(20)])
        excess = np.array([[motion.cost for motion in run] for run in runs]) / ideal.cost - 1
        # A run has learned the move only once it no longer falls back.
        trials = 2 + np.array([np.flatnonzero(row > 0.05).max(initial=-1) for row in excess])
        shown = {"exact model": ideal, "after 20 trials": _median([run[-1] for run in runs])}
        plot_motions(folder / f"figure-{number}.png", shown)
        yield Finding(
            f"Figure {number}",
            f"Trials, warm-up included, to stay within 5%, median (worst) of {len(runs)} seeds",
            "120 points and under 20 trials",
            f"{np.median(trials):g} ({trials.max() if trials.max() <= 20 else 'over 20'})",
            bool(np.median(trials) < 20),
        )
        yield Finding(
            "Figure 4-11" if number == "4-10" else f"Figure {number}",
            "Cost over the optimum after 20 trials, median (worst)",
            "about the same cost",
            f"{np.median(excess[:, -1]):.2%} ({excess[:, -1].max():.2%})",
            bool(np.median(excess[:, -1]) < 0.05),
        )


def figure_4_13(folder: Path) -> Iterator[Finding]:
    """The circle in open loop, where trial 1 is the first that follows a plan."""
    runs: dict[int, list[Motion]] = {1: [], 5: [], 20: []}
    for seed in FEW_SEEDS:
        agent = thesis_agent("TwoLinkCircle", seed)
        for trial, motions in runs.items():
            agent.learn((WARM_UP_TRIALS + trial - 1) * STEPS - agent.num_timesteps)
            motions.append(perform(agent))
    shown = {f"trial {trial}": _median(motions) for trial, motions in runs.items()}
    plot_motions(folder / "figure-4-13.png", {"exact model": optimum("TwoLinkCircle"), **shown})
    errors = [np.median([m.circle_errors().max() for m in motions]) for motions in runs.values()]
    yield Finding(
        "Figure 4-13",
        f"Largest open-loop error in trials 1, 5 and 20, median of {len(FEW_SEEDS)} seeds",
        "very close by trial 5; a very small error remains",
        ", ".join(f"{1e3 * error:.3g} mm" for error in errors),
        bool(errors[0] > errors[1] and max(errors[1:]) < 0.01),
    )


def figures_4_14_and_4_15(folder: Path) -> Iterator[Finding]:
    """A HyperBF policy fitted to extremals of the exact model."""
    problem, guess = true_problem("TwoLinkArm")
    planner, rng = make_planner("ilqr"), np.random.default_rng(SEEDS[0])
    plan = planner.solve(problem, guess)
    # The environment's start noise moves the angles and speeds, but not the previous torques.
    offsets = np.pad(rng.normal(0, 0.1, (20, 4)), ((1, 0), (0, 2)))
    starts = [replace(problem, start=problem.start + offset) for offset in offsets]
    least = np.array([planner.solve(each, plan).cost for each in starts])
    shown = {"exact model": Motion.of(problem, plan.states, plan.controls)}
    laws = {
        "HyperBF alone": Extremals(planner, with_lqr=False),
        "HyperBF and LQR": make_feedback("extremals", planner),
        "LQR alone": make_feedback("lqr", planner),
    }
    for label, law in laws.items():
        law.prepare(problem, plan, rng)
        motions = [Motion.of(each, *closed_loop(law, each, plan)) for each in starts]
        excess = np.array([motion.cost for motion in motions]) / least - 1
        shown[label] = motions[0]
        yield Finding(
            "Figures 4-14 and 4-15",
            f"{label}: cost over the optimum from the start; the worst of 20 starts 0.1 off",
            "at most 25%, its figure for HyperBF alone",
            f"{abs(excess[0]):.3%}; {excess[1:].max():.3%}",
            bool(excess.max() < 0.25),
        )
    plot_motions(folder / "figures-4-14-and-4-15.png", shown)


def figure_4_16(folder: Path) -> Iterator[Finding]:
    """Open loop against LQR on a learned model, from a start off the circle."""
    start = true_problem("TwoLinkCircle")[0].start + np.array([0.1, 0.1, 0, 0])
    runs: dict[str, list[Motion]] = {"open_loop": [], "lqr": []}
    for seed in FEW_SEEDS:
        agent = thesis_agent("TwoLinkCircle", seed).learn(10 * STEPS)
        for name, motions in runs.items():
            agent.feedback = make_feedback(name, agent.planner)
            motions.append(perform(agent, start))
    shown = {name: _median(motions) for name, motions in runs.items()}
    plot_motions(folder / "figure-4-16.png", {"reference": optimum("TwoLinkCircle"), **shown})
    for name, motions in runs.items():
        first, last = np.median([motion.circle_errors()[[0, -1]] for motion in motions], axis=0)
        yield Finding(
            "Figure 4-16",
            f"{name}: the hand's first and last error, from 0.1 rad off in each joint",
            "it falls" if name == "lqr" else "it deteriorates considerably",
            f"{1e3 * first:.0f} mm, {1e3 * last:.3g} mm",
            bool(last < 0.01 if name == "lqr" else last > first),
        )


def figure_4_25(folder: Path) -> Iterator[Finding]:
    """The gymnast, which the thesis could not learn."""

    def swing(name: str, seed: int, steps: int) -> Motion:
        agent = make_agent(name, gym.make("motorlearn/SwingUp-v0"), seed=seed).learn(steps)
        assert isinstance(agent, PlanningAgent)
        return perform(agent)

    def describe(motion: Motion) -> str:
        return f"{math.degrees(motion.angles[-1, 0]):.1f}°, at a cost of {motion.cost:.4f}"

    ideal = swing("oracle", SEEDS[0], 1)
    learned = _median([swing("hyperbf", seed, 4 * 150) for seed in FEW_SEEDS])
    plot_motions(folder / "figure-4-25.png", {"exact model": ideal, "after 4 trials": learned})
    yield Finding(
        "Figure 4-25",
        "The first link's last angle above the horizontal, on the exact model",
        "just above it",
        describe(ideal),
        bool(ideal.angles[-1, 0] > 0),
    )
    yield Finding(
        "Figure 4-25",
        "The same on the default agent's model after 4 trials, median of 3 seeds",
        "much worse after 20 trials, which this aims to beat",
        describe(learned),
        bool(learned.angles[-1, 0] > 0),
    )


EXPERIMENTS: dict[str, Experiment] = {
    "figure-4-4": figure_4_4,
    "figures-4-10-to-4-12": figures_4_10_to_4_12,
    "figure-4-13": figure_4_13,
    "figures-4-14-and-4-15": figures_4_14_and_4_15,
    "figure-4-16": figure_4_16,
    "figure-4-25": figure_4_25,
}
