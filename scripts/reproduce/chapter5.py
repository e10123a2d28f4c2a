"""Thesis chapter 5: probabilities of success, basketball and the racquet."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from motorlearn.agents.catalogue import make_agent
from motorlearn.agents.evaluation import evaluate
from motorlearn.agents.racquet.thesis import fit_cost, hit_costs
from motorlearn.agents.search.outcome import SmoothedBins, WeightedSuccess
from motorlearn.agents.search.outcome_logistic import LogisticHyperBF
from motorlearn.arrays import Array, Data
from motorlearn.scripts.benchmarks import skills_problems as problems
from motorlearn.scripts.benchmarks.skills_problems import grid
from motorlearn.scripts.reproduce.finding import Experiment, Finding

SEEDS = range(5)  # Findings are medians of these, and plots of single runs show the first.
THESIS: Data = {"aim": False, "exploration": "thesis"}
_SQUARE = np.linspace(-2, 2, 60)
_SPEEDS, _ANGLES = np.linspace(-0.5, 0.5, 101), np.linspace(-0.9, 0.9, 61)  # as actions


def _panels(count: int) -> tuple[Figure, Any]:
    figure = Figure(figsize=(4.6 * count, 4), layout="constrained")
    return figure, figure.subplots(1, count)


def _contours(axes: Axes, first: Array, second: Array, values: Array, **style: Any) -> None:
    table, levels = values.reshape(len(second), -1), np.arange(0.1, 1, 0.1)
    axes.clabel(axes.contour(first, second, table, levels, vmin=0, vmax=1, **style), fontsize=7)


def example_models(folder: Path) -> Iterator[Finding]:
    """The three estimates of example 1's probability of success."""
    published = [
        ("5-4", "logistic", LogisticHyperBF(link="logistic"), 1000, 0.161),
        ("5-4", "least squares", WeightedSuccess(), 1000, 0.0959),
        ("5-5", "logistic", LogisticHyperBF(link="logistic"), 5000, 0.0814),
        ("5-5", "least squares", WeightedSuccess(), 5000, 0.0526),
        ("5-6", "smoothed bins", SmoothedBins(), 5000, 0.193),
    ]
    figure, square, errors = Figure((13, 8), layout="constrained"), grid(_SQUARE, _SQUARE), []
    truth, *panels = figure.subplots(2, 3).flat
    _contours(truth, _SQUARE, _SQUARE, problems.example_chance(square))
    truth.set(title="The true probability of success", xlabel="a₁", ylabel="a₂")
    for axes, (number, name, model, count, theirs) in zip(panels, published, strict=True):
        fits = (model.fit(*problems.example_trials(count, seed)) for seed in reversed(SEEDS))
        errors.append(error := float(np.median([problems.example_error(f.predict) for f in fits])))
        _contours(axes, _SQUARE, _SQUARE, model.predict(square))
        axes.set(title=f"Figure {number}: {name}, {count:,} trials", xlabel="a₁", ylabel="a₂")
        quantity = f"Normalised error of {name}, {count:,} trials"
        yield Finding(f"Figure {number}", quantity, f"{theirs}", f"{error:.3f}", error <= theirs)
    figure.savefig(folder / "figures-5-4-to-5-6.png")
    for number, _, _, count, theirs in published[1:4:2]:
        fits = (LogisticHyperBF().fit(*problems.example_trials(count, seed)) for seed in SEEDS)
        error = float(np.median([problems.example_error(fit.predict) for fit in fits]))
        quantity = f"Normalised error of the default model, {count:,} trials"
        yield Finding(f"Figure {number}", quantity, f"{theirs}", f"{error:.3f}", error <= theirs)
    ratio = errors[4] / max(errors[2:4])
    quantity = "Error of the bins over the worse network's, 5,000 trials"
    yield Finding("Figure 5-6", quantity, "2.4", f"{ratio:.1f}", ratio > 1)


def _practise(env: Any, observation: Array, seed: int, settings: Data) -> tuple[Any, Array]:
    """An agent after 200 trials, and its best action after each of the last 100."""
    agent = make_agent("hyperbf", env, seed, **settings).learn(100)
    return agent, np.array([agent.learn(1).predict(observation)[0] for _ in range(100)])


def example_search(folder: Path) -> Iterator[Finding]:
    """The thesis's exploration schedule on example 1."""
    runs = [_practise(problems.ExampleTask(), np.zeros(1), seed, THESIS)[1] for seed in SEEDS]
    chances = problems.example_chance(np.array(runs))
    figure, (where, when) = _panels(2)
    _contours(where, _SQUARE, _SQUARE, problems.example_chance(grid(_SQUARE, _SQUARE)))
    where.plot(*np.vstack(runs).T, "k.", markersize=4)
    where.set(title="Figure 5-7: the best actions of five runs", xlabel="a₁", ylabel="a₂")
    when.plot(np.arange(101, 201), chances.T)
    when.set(title="Figure 5-8", xlabel="Trials", ylabel="True probability of success")
    figure.savefig(folder / "figures-5-7-and-5-8.png")
    share, first = np.median([(chances > 0.95).mean(axis=1), chances[:, 0]], axis=1).tolist()
    yield Finding("Figure 5-7", "Best actions above 0.95", "most", f"{share:.0%}", share > 0.5)
    quantity = "Probability of the first best action"
    yield Finding("Figure 5-8", quantity, "above 0.8", f"{first:.2f}", first > 0.8)


def basketball(folder: Path) -> Iterator[Finding]:
    """The true chances of a shot, and what the thesis's method and the default learn of them."""
    env: Any = gym.make(problems.BASKETBALL)
    chance, hoop, actions = (
        env.unwrapped.hit_probability,
        problems.hoops(env)[0],
        grid(_SPEEDS, _ANGLES),
    )
    truth, scale = chance(actions), np.array([10, np.pi / 4])
    speeds, angles = (_SPEEDS + 1) * scale[0], (_ANGLES + 1) * scale[1]
    figure = Figure((13, 8), layout="constrained")
    contours, ridge, curves, *learned = figure.subplots(2, 3).flat
    for axes in (contours, *learned):
        _contours(axes, speeds, angles, truth, linestyles="-" if axes is contours else ":")
        axes.set(xlabel="Speed (m/s)", ylabel="Angle (rad)")
    contours.set_title("Figure 5-9: the probability of a hit")
    table = truth.reshape(len(angles), -1)
    ridge.plot(angles, table.max(axis=1))
    ridge.set(title="Figure 5-9: at the best speed", xlabel="Angle (rad)", ylabel="Probability")
    peak = float(truth.max())
    yield Finding(
        "Figure 5-9", "Highest probability", "about 0.6", f"{peak:.3f}", abs(peak - 0.6) < 0.03
    )
    slowest = speeds[table[table.max(axis=1) > 0.1].argmax(axis=1)].min()
    excess = float(speeds[truth.argmax() % len(speeds)] - slowest)
    quantity = "Speed at the peak, less the ridge's least"
    yield Finding("Figure 5-9", quantity, "near 0", f"{excess:.1f} m/s", excess < 0.25)

    for axes, (name, settings) in zip(
        learned[1:], {"thesis": THESIS, "default": {}}.items(), strict=True
    ):
        runs = [_practise(gym.make(problems.BASKETBALL), hoop, seed, settings) for seed in SEEDS]
        chances = np.array([chance(best) for _, best in runs])
        learned[0].plot(*((runs[0][1] + 1) * scale).T, ".", label=name)
        smooth = np.convolve(np.median(chances, axis=0), np.full(10, 0.1), "valid")
        curves.plot(np.arange(110, 201), smooth, label=name)
        _contours(axes, speeds, angles, runs[0][0].expected(actions, hoop))
        axes.set_title(f"Figure 5-12: {name} model (solid)")
        share = float(np.median((chances > 0.5).mean(axis=1)))
        quantity = f"Best shots above 0.5 over shots 101 to 200, {name} method"
        yield Finding("Figure 5-10", quantity, "practically all", f"{share:.0%}", share >= 0.8)
        rises, ends = bool(smooth[0] < smooth[-1] < peak), f"{smooth[0]:.2f} to {smooth[-1]:.2f}"
        quantity = f"Probability of the best shot, {name} method"
        yield Finding("Figure 5-11", quantity, "rises, short of the peak", ends, rises)
    learned[0].set_title("Figure 5-10: the first run's best shots")
    learned[0].legend()
    curves.axhline(peak, color="k", linestyle=":", label="the peak")
    curves.set(title="Figure 5-11: median of five runs", xlabel="Shots", ylabel="Probability")
    curves.legend()
    figure.savefig(folder / "figures-5-9-to-5-12.png")


def _bounce(method: str, seed: int, trials: float = np.inf, hits: float = np.inf) -> Any:
    """A blind agent that has practised for so many trials or hits."""
    env = gym.make(problems.RACQUET, observe_ball=False)
    agent: Any = make_agent("hyperbf", env, seed, method=method)
    while agent.trials < trials and len(agent.hits.time) < hits:
        agent.learn(100)
    return agent


def _profile(folder: Path, source: str, agents: list[Any]) -> Iterator[Finding]:
    """Plot the first agent's profile, and report the slope and the return of all."""
    task, profile = agents[0].task, agents[0].profile
    times = np.arange(len(profile) + 1) * task.dt
    figure, (position, velocity) = _panels(2)
    for speeds, style in ((np.full(len(profile), profile.mean()), "--"), (profile, "-")):
        position.plot(times, np.append(0, speeds.cumsum()) * task.dt - task.stroke / 2, style)
        velocity.stairs(speeds, times, baseline=None, linestyle=style, linewidth=1.5)
    position.set(xlabel="Time (s)", ylabel="Height (m)")
    velocity.set(xlabel="Time (s)", ylabel="Velocity (m/s)")
    figure.suptitle(f"{source}: the racquet before (dashed) and after learning")
    figure.savefig(folder / f"{source.lower().replace(' ', '-')}.png")

    slope = float(np.median([problems.hit_acceleration(agent) for agent in agents]))
    stable = f"{problems.STEEPEST_STABLE:.1f} to 0 m/s² is stable"
    agrees = problems.STEEPEST_STABLE < slope < 0
    yield Finding(source, "Acceleration at the hit", stable, f"{slope:.1f} m/s²", agrees)
    before = evaluate(make_agent("hyperbf", agents[0].env), agents[0].env, 1000).mean_return
    after = float(np.median([evaluate(agent, agent.env, 1000).mean_return for agent in agents]))
    yield Finding(source, "Mean return", "rises", f"{before:.1f} to {after:.1f}", after > before)


def _straightness(source: str, agents: list[Any]) -> Finding:
    times = np.arange(len(agents[0].profile))
    fit = float(np.median([np.corrcoef(times, agent.profile)[0, 1] for agent in agents]))
    quantity = "Correlation of velocity with phase"
    return Finding(source, quantity, "falls almost linearly", f"{fit:.2f}", fit < -0.9)


def direct_rule(folder: Path) -> Iterator[Finding]:
    """The direct rule on mirrored bins, after 500 trials."""
    agents = [_bounce("direct", seed, trials=500) for seed in SEEDS[:3]]
    yield _straightness("Figure 5-13", agents)
    yield from _profile(folder, "Figure 5-13", agents)


def expected_cost(folder: Path) -> Iterator[Finding]:
    """The expected cost of a hit and the profile that minimises it, after 500 hits."""
    agents = [_bounce("expected_cost", seed, hits=500) for seed in SEEDS]
    X, costs = hit_costs(agents[0].hits)
    model, phases = fit_cost(X, costs, "hyperbf"), np.linspace(0, 1, 41)
    slowest, fastest = np.quantile(X[:, 1], [0.01, 0.99])
    speeds = np.linspace(slowest, fastest, 41)
    table = model.predict(grid(phases, speeds)).reshape(len(speeds), -1)
    figure, (surface, section) = _panels(2)
    figure.colorbar(surface.contourf(phases, speeds, table, 12), label="Expected cost")
    surface.set(title="Figure 5-14", xlabel="Phase", ylabel="Racquet's velocity (m/s)")
    early = X[:, 0] < 0.1
    section.plot(X[early, 1], costs[early], "k.", label="hits before phase 0.1")
    section.plot(speeds, table[:, 2], label="expected at phase 0.05")
    section.set(title="Figure 5-15", xlabel="Racquet's velocity (m/s)", ylabel="Cost")
    section.legend()
    figure.savefig(folder / "figures-5-14-and-5-15.png")

    first, last = speeds[table[:, [2, -3]].argmin(axis=0)].tolist()
    quantity, measured = "Best velocity at phases 0.05 and 0.95", f"{first:.1f} and {last:.1f} m/s"
    yield Finding("Figure 5-14", quantity, "high, then negative", measured, first > 0 > last)
    scatter = float((costs - model.predict(X))[early].std() / costs[early].mean())
    quantity = "Scatter of early hits' costs, over their mean"
    yield Finding("Figure 5-15", quantity, "very high", f"{scatter:.2f}", scatter > 0.5)
    yield _straightness("Figure 5-16", agents)
    yield from _profile(folder, "Figure 5-16", agents)


def default_profile(folder: Path) -> Iterator[Finding]:
    """The default method's blind profile, after half the thesis's hits."""
    agents = [_bounce("bounce", seed, hits=250) for seed in SEEDS]
    yield from _profile(folder, "Section 5.4", agents)


EXPERIMENTS: dict[str, Experiment] = {
    "figures-5-4-to-5-6": example_models,
    "figures-5-7-and-5-8": example_search,
    "figures-5-9-to-5-12": basketball,
    "figure-5-13": direct_rule,
    "figures-5-14-to-5-16": expected_cost,
    "section-5.4": default_profile,
}
