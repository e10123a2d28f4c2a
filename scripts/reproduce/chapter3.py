"""Chapter 3 of the thesis: optimisation by function approximation."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.optimize import OptimizeResult
from scipy.spatial.distance import cdist

from motorlearn.agents.search.functions import PROBLEMS, Problem
from motorlearn.agents.search.optimizer import minimize
from motorlearn.agents.search.sequential import explore
from motorlearn.arrays import Array
from motorlearn.scripts.benchmarks.minimize import BFGS, BUDGET, evaluations
from motorlearn.scripts.reproduce.finding import Experiment, Finding

# The thesis reports single runs. We report medians, and plot the first seed.
SEEDS = range(9)
BRANIN_MINIMA = np.array([[-np.pi, 12.275], [np.pi, 2.275], [3 * np.pi, 2.475]])

# The network's evaluations and the value that it reached, then the same for BFGS.
TABLE = {
    "branin": (29, 1.26, 28.2, 1.26),
    "rosenbrock": (26, 0.0092, 86.4, 0.001),
    "wood": (160, 0.0036, 197.7, 0.001),
    "helical": (108, 0.0044, 251, 0.005),
    "hartman": (232, -0.712, 167.6, -0.917),
}


def _runs(name: str, budget: int, target: float | None = None) -> list[OptimizeResult]:
    function, bounds = PROBLEMS[name].function, PROBLEMS[name].bounds
    return [
        minimize(function, bounds, budget, target=target, method="thesis", seed=seed)
        for seed in SEEDS
    ]


def _count(source: str, quantity: str, published: float, counts: list[float]) -> Finding:
    """A median of evaluations, which agrees if it is within a factor of 2 of the published one."""
    median = float(np.median(counts))
    measured = f"{median:g}" if median < np.inf else f"over {BUDGET}"
    measured += f" ({np.isfinite(counts).sum()} of {len(counts)} runs within {BUDGET})"
    return Finding(source, quantity, f"{published:g}", measured, 0.5 <= median / published <= 2)


def table_3_1(folder: Path) -> Iterator[Finding]:
    """Evaluations that the thesis's algorithm and BFGS need on the five test functions."""
    for name, (network, reached, bfgs, bfgs_reached) in TABLE.items():
        counts = [
            run.nfev if run.fun <= reached else np.inf for run in _runs(name, BUDGET, reached)
        ]
        yield _count(
            "Table 3.1", f"{name}: the network's evaluations to {reached}", network, counts
        )
        problem = replace(PROBLEMS[name], minimum=bfgs_reached, tolerance=0)
        counts = [evaluations(BFGS, problem, seed, shift=False) for seed in range(21)]
        yield _count("Table 3.1", f"{name}: BFGS's evaluations to {bfgs_reached}", bfgs, counts)


def _spacing(kind: str, seed: int) -> tuple[Array, Array]:
    """Fifty exploring points in the unit square, and Rosenbrock's function at each."""
    problem, rng = PROBLEMS["rosenbrock"], np.random.default_rng(seed)
    low, high = np.transpose(problem.bounds)
    points, values = np.empty((0, 2)), np.empty(0)
    for _ in range(50):
        if kind == "random":
            point = rng.uniform(size=2)
        else:
            point = explore(points, rng, values if kind == "value-based" else None)
        points = np.vstack([points, point])
        values = np.append(values, problem.function(low + point * (high - low)))
    return points, values


def figure_3_1(folder: Path) -> Iterator[Finding]:
    """Density-based, random and value-based spacing of the data."""
    figure, problem = Figure(figsize=(11, 3.8), layout="constrained"), PROBLEMS["rosenbrock"]
    low, high = np.transpose(problem.bounds)
    grid = np.mgrid[0:1:41j, 0:1:41j].reshape(2, -1).T
    gap, height = {}, {}
    kinds = "density-based", "random", "value-based"
    for axes, kind in zip(figure.subplots(1, 3), kinds, strict=True):
        samples = [_spacing(kind, seed) for seed in SEEDS]
        gap[kind] = np.median([cdist(grid, points).min(1).max() for points, _ in samples])
        height[kind] = np.median([values for _, values in samples])
        _contours(axes, problem, kind)
        axes.plot(*(low + samples[0][0] * (high - low)).T, "kx")
    figure.savefig(folder / "figure-3-1.png")
    yield Finding(
        "Figure 3-1",
        "the widest gap that 50 points leave, in widths of the box",
        "density-based spacing covers the box best",
        ", ".join(f"{kind} {gap[kind]:.2f}" for kind in kinds),
        bool(gap["density-based"] < min(gap["random"], gap["value-based"])),
    )
    yield Finding(
        "Figure 3-1",
        "the median value at those points",
        "value-based spacing favours low ground",
        ", ".join(f"{kind} {height[kind]:.0f}" for kind in kinds),
        bool(height["value-based"] < min(height["random"], height["density-based"])),
    )


def _contours(axes: Axes, problem: Problem, title: str) -> None:
    grid = np.array(np.meshgrid(*(np.linspace(*ends, 120) for ends in problem.bounds)))
    heights = np.apply_along_axis(problem.function, 0, grid)
    axes.contour(*grid, np.log1p(heights), levels=10, linewidths=0.6, alpha=0.6)
    axes.set(title=title, xlabel="x₁", ylabel="x₂")


def _search_figure(name: str, run: OptimizeResult, count: int) -> Figure:
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    _contours(axes, PROBLEMS[name], f"{name.title()}'s function: the first {count} evaluations")
    for kind, style in ("explore", "kx"), ("optimise", "ro"):
        points = run.xs[:count][run.kinds[:count] == kind]
        axes.plot(*points.T, style, fillstyle="none", label=kind, clip_on=False)
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def _exploring(source: str, runs: list[OptimizeResult], count: int, published: int) -> Finding:
    median = np.median([np.sum(run.kinds[:count] == "explore") for run in runs])
    quantity = f"exploring steps among the first {count}"
    close = bool(abs(median - published) <= count / 4)
    return Finding(source, quantity, str(published), f"{median:g}", close)


def figures_3_2_and_3_3(folder: Path) -> Iterator[Finding]:
    """The search of Branin's function, and the growing chance of an optimising step."""
    runs = _runs("branin", 50)
    _search_figure("branin", runs[0], 35).savefig(folder / "figure-3-2.png")
    yield _exploring("Figure 3-2", runs, 35, 22)
    found = np.median([np.sum(cdist(BRANIN_MINIMA, run.xs[:35]).min(1) < 0.75) for run in runs])
    quantity = "minima with a point within a twentieth of the box's width, after 35"
    yield Finding("Figure 3-2", quantity, "2 of 3", f"{found:g} of 3", bool(found >= 2))

    chances = 1 - np.array([run.prediction_errors for run in runs])
    median = np.median(chances, axis=0)
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    axes.plot(chances.T, color="0.8", linewidth=0.7)
    axes.plot(median, "k")
    axes.set(xlabel="iteration k", ylabel="P(opt, k)", ylim=(0, 1), title="Runs and their median")
    figure.savefig(folder / "figure-3-3.png")
    yield Finding(
        "Figure 3-3",
        "P(opt, k) at k = 0, 25 and 50",
        "rises from 0 as predictions improve",
        ", ".join(f"{chance:.2f}" for chance in median[::25]),
        bool(median[0] == 0 < median[25] < median[50]),
    )


def figure_3_4(folder: Path) -> Iterator[Finding]:
    """The search of Rosenbrock's function."""
    runs = _runs("rosenbrock", 30)
    figure, floor = _search_figure("rosenbrock", runs[0], 30), np.linspace(-(3**0.5), 3**0.5)
    figure.axes[0].plot(floor, floor**2, "k", linewidth=1)
    figure.savefig(folder / "figure-3-4.png")
    yield _exploring("Figure 3-4", runs, 30, 19)
    # Evenly spread points land near (1, 1) by the box's symmetry, so they do not count.
    best = float(np.median([run.funs[run.kinds == "optimise"].min(initial=np.inf) for run in runs]))
    quantity = "the best value of an optimising step in 30"
    yield Finding("Figure 3-4", quantity, "0.0092", f"{best:.2g}", best <= 0.092)


EXPERIMENTS: dict[str, Experiment] = {
    "table-3.1": table_3_1,
    "figure-3-1": figure_3_1,
    "figures-3-2-and-3-3": figures_3_2_and_3_3,
    "figure-3-4": figure_3_4,
}
