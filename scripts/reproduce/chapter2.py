"""Chapter 2 of the thesis: radial basis functions, and what a learned metric does for them."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from motorlearn.agents.models.hyperbf import HyperBF
from motorlearn.agents.models.metric_rules import derivative_metric
from motorlearn.agents.models.rbf import RBF
from motorlearn.agents.search import functions
from motorlearn.arrays import Array
from motorlearn.scripts.benchmarks.regression_problems import (
    ARM_RANGES,
    arm_torques,
    inverse_dynamics,
    normalised_error,
    rosenbrock,
    wood,
)
from motorlearn.scripts.reproduce.finding import Experiment, Finding

# The thesis does not state k of eq. 2.12, but Table 2.3 implies it: 0.457 × √2 × 4 / √3 = 1.49.
K = 1.5


def network(centres: int | Array, method: str, **options: Any) -> HyperBF:
    """A network as in the thesis: a set width, and no linear tail."""
    return HyperBF(centres, method=method, width=1 / K, degree=0, **options)


def true_metric(function: Callable[[Array], Any], X: Array, root: bool = False) -> Array:
    """W of eq. 2.12 from the true derivatives of a function of one row."""
    steps = 1e-6 * np.eye(X.shape[1])
    gradients = np.array([[function(x + h) - function(x - h) for h in steps] for x in X]) / 2e-6
    return derivative_metric(gradients, X.std(axis=0), root=root, k=K)


def figure_2_1(folder: Path) -> Iterator[Finding]:
    """The equivalent kernel of a cubic RBF with a centre at every other point."""
    x, queries = np.linspace(-1, 1, 41), np.array([0.05, 0.5])
    model = RBF("cubic", centers=x[::2, None], smoothing=0).fit(x[:, None], x)
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    for query, kernel, style in zip(
        queries, model.equivalent_kernel(queries[:, None]), ("o-", "o:"), strict=True
    ):
        axes.plot(x, kernel, style, markersize=3, label=f"query at {query}")
        near = np.abs(kernel[np.abs(x - query) < 0.31]).sum() / np.abs(kernel).sum()
        yield Finding(
            "Figure 2-1",
            f"Share of the cubic kernel within 0.3 of a query at {query}",
            "local, though the basis grows",
            f"{near:.0%}",
            near > 0.8 and abs(x[kernel.argmax()] - query) < 0.06,
        )
    axes.set(xlabel="data point", ylabel="weight in the prediction")
    axes.legend()
    figure.savefig(folder / "figure-2-1.png")


def table_2_1(folder: Path) -> Iterator[Finding]:
    """Rosenbrock's function from 40 points with 25 centres, over 10 data sets."""
    published = {
        "fixed shapes": (0.2445, 0.1437),
        "recursive rule": (0.0967, 0.0406),
        "true derivatives": (0.0933, 0.0439),
        "Levenberg–Marquardt": (0.1285, 0.1101),
    }
    errors = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        (X, y), (Q, truth) = rosenbrock(rng, 40), rosenbrock(rng, 40)
        models = [
            network(X[:25], "fixed"),
            network(X[:25], "derivative"),
            network(X[:25], "fixed", initial_metric=true_metric(functions.rosenbrock, X)),
            network(X[:25], "levenberg_marquardt"),
            HyperBF(),
        ]
        errors.append([normalised_error(model.fit(X, y).predict(Q), truth) for model in models])
    means, spreads = np.mean(errors, axis=0), np.std(errors, axis=0, ddof=1)
    for k, (name, (mean, spread)) in enumerate(published.items()):
        yield Finding(
            "Table 2.1",
            f"Normalised error, {name}",
            f"{mean} ± {spread}",
            f"{means[k]:.4f} ± {spreads[k]:.4f}",
            abs(means[k] - mean) <= spread,
        )
    measured = f"{means[-1]:.4f} ± {spreads[-1]:.4f}"
    quantity = "Normalised error, default HyperBF"
    yield Finding("Table 2.1", quantity, "0.0933 at best", measured, means[-1] < 0.0933)


def _metric(X: Array, y: Array, centres: Array, method: str, **options: Any) -> Array:
    """The diagonal of W, with k cross-validated: at 1.5, 40 centres fit Wood's too poorly."""
    model = HyperBF(centres, method=method, degree=0, **options).fit(X, y)
    return np.abs(model.metric_.diagonal())


def _metric_paths(X: Array, y: Array, centres: Array) -> dict[str, Array]:
    """The diagonal of W after each step of both methods."""
    return {
        name: np.array([_metric(X, y, centres, method, max_iter=step) for step in steps])
        for name, method, steps in [
            ("recursive rule", "derivative", range(5)),
            ("Levenberg–Marquardt", "levenberg_marquardt", range(31)),
        ]
    }


def _angle(first: Array, second: Array) -> float:
    cosine = first @ second / np.linalg.norm(first) / np.linalg.norm(second)
    return float(np.degrees(np.arccos(min(cosine, 1.0))))


def figures_2_2_and_2_3(folder: Path) -> Iterator[Finding]:
    """The two methods' metrics on Rosenbrock's and Wood's functions, over 10 data sets each."""
    for number, function, problem, rows, count in [
        ("2-2", functions.rosenbrock, rosenbrock, 40, 25),
        ("2-3", functions.wood, wood, 100, 40),
    ]:
        angles = []
        for seed in range(10):
            X, y = problem(np.random.default_rng(seed), rows)
            line = true_metric(function, X).diagonal()
            rule, fitted = (
                _metric(X, y, X[:count], method) for method in ("derivative", "levenberg_marquardt")
            )
            angles.append([_angle(rule, line), _angle(fitted, rule)])
            if seed == 0:
                paths = _metric_paths(X, y, X[:count])
                _plot_paths(paths, line).savefig(folder / f"figure-{number}.png")
        pairs = "the recursive and true metrics", "Levenberg–Marquardt's and the recursive metric"
        for pair, angle in zip(pairs, np.median(angles, axis=0), strict=True):
            quantity = f"{function.__name__.title()}: median angle between {pair}"
            yield Finding(
                f"Figure {number}", quantity, "about the same", f"{angle:.1f}°", angle < 10
            )


def _plot_paths(paths: dict[str, Array], line: Array) -> Figure:
    pairs = len(line) // 2
    figure = Figure(figsize=(5 * pairs, 4), layout="constrained")
    for pair, axes in enumerate(figure.subplots(1, pairs, squeeze=False)[0]):
        i, j = 2 * pair, 2 * pair + 1
        axes.axline((0, 0), slope=line[j] / line[i], color="grey", label="true derivatives")
        for (name, path), style in zip(paths.items(), ("*--", "o:"), strict=True):
            axes.plot(path[:, i], path[:, j], style, fillstyle="none", label=name)
        axes.set(xlabel=f"$w_{{{i + 1}{i + 1}}}$", ylabel=f"$w_{{{j + 1}{j + 1}}}$")
        axes.legend()
    return figure


def _arm_data() -> tuple[Array, Array, Callable[[RBF | HyperBF], float]]:
    """The training rows of section 2.2.5, and a function that fits a model and tests it."""
    rng = np.random.default_rng(0)
    (X, Y), (Q, truth) = inverse_dynamics(rng, 1000), inverse_dynamics(rng, 1000)
    return X, Y, lambda model: normalised_error(model.fit(X, Y).predict(Q), truth)


def figure_2_4(folder: Path) -> Iterator[Finding]:
    """Exact interpolation of the inverse dynamics, with no metric, against the width."""
    X, _, error = _arm_data()
    unit = float((X / ARM_RANGES).std(axis=0).mean())  # The thesis scales inputs to ±1.
    squares = np.array([0.5, 1.0, 2.0, 4.0, 8.0, 16.0])
    curves = {
        basis: [
            error(RBF(basis, width=np.sqrt(c2) / unit, smoothing=0, degree=0)) for c2 in squares
        ]
        for basis in ("gaussian", "multiquadric", "inverse_multiquadric")
    }
    for basis, degree in [("linear", 1), ("cubic", 1), ("thin_plate", 3)]:
        curves[basis] = [error(RBF(basis, smoothing=0, degree=degree))] * len(squares)
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    for basis, curve in curves.items():
        axes.semilogx(
            squares, curve, "o-" if np.ptp(curve) else "--", label=basis.replace("_", " ")
        )
    axes.set(xlabel="$c^2$", ylabel="normalised test error")
    axes.legend()
    figure.savefig(folder / "figure-2-4.png")

    for quantity, published, measured in [
        ("multiquadric, c² = 4", 0.338, curves["multiquadric"][3]),
        ("thin plate with a cubic tail", 0.5003, curves["thin_plate"][0]),
    ]:
        agrees = abs(measured / published - 1) < 0.25
        yield Finding("Figure 2-4", f"Error, {quantity}", f"{published}", f"{measured:.3f}", agrees)
    gaussian, *others = (float(np.ptp(curve)) for curve in list(curves.values())[:3])
    yield Finding(
        "Figure 2-4",
        "Range of the error over widths: Gaussian; multiquadric; inverse multiquadric",
        "greatest for the Gaussian",
        "; ".join(f"{spread:.2f}" for spread in (gaussian, *others)),
        gaussian > max(others),
    )


def table_2_3(folder: Path) -> Iterator[Finding]:
    """The inverse dynamics with a learned metric."""
    X, Y, error = _arm_data()
    Q, truth = inverse_dynamics(np.random.default_rng(1), 1000)
    given = [
        network(X[:500], "fixed", initial_metric=true_metric(_torque(joint), X, root=True))
        .fit(X, Y[:, joint])
        .predict(Q)
        for joint in range(2)
    ]
    recursive = network(X[:250], "derivative")
    for name, published, measured in [
        (
            "Levenberg–Marquardt, 500 centres",
            0.0098,
            error(network(X[:500], "levenberg_marquardt")),
        ),
        ("true derivatives, 500 centres", 0.0001, normalised_error(np.transpose(given), truth)),
        ("recursive rule, 250 centres", 0.003079, error(recursive)),
        ("square-root rule, 500 centres", 0.0001, error(network(X[:500], "derivative_root"))),
        ("default HyperBF", 0.0001, error(HyperBF())),
    ]:
        shown = f"{published}" + (" at best" if name.startswith(("square", "default")) else "")
        # 0.0001 is printed to one digit, so it stands for anything below 0.00015.
        agrees = measured < 1.5 * published
        yield Finding("Table 2.3", f"Normalised error, {name}", shown, f"{measured:.2g}", agrees)
    for joint, printed in enumerate(
        [
            [5.8e-8, 0.449958, 0.0002817, 0.00056, 2.5e-6, 1.7e-7],
            [4.2e-9, 0.449939, 0.0010549, 0.0, 6.5e-7, 4.1e-7],
        ]
    ):
        found = recursive.metric_[joint].diagonal()
        yield Finding(
            "Table 2.3",
            f"Diagonal of W, recursive rule, joint {joint + 1} (within a factor of 3)",
            ", ".join(f"{value:.2g}" for value in printed),
            ", ".join(f"{value:.2g}" for value in found),
            bool((np.abs(np.log((found + 1e-7) / np.add(printed, 1e-7))) < np.log(3)).all()),
        )


def _torque(joint: int) -> Callable[[Array], Any]:
    return lambda x: arm_torques(x[None])[0, joint]


def figure_2_5(folder: Path) -> Iterator[Finding]:
    """The error after each step of the recursive rule."""
    X, _, error = _arm_data()
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    for count, steps in [(100, 4), (250, 1)]:
        curve = [error(network(X[:count], "derivative", max_iter=step)) for step in range(7)]
        axes.semilogy(curve, "o-", label=f"{count} centres")
        yield Finding(
            "Figure 2-5",
            f"Error with {count} centres at the start, and after step {steps}",
            "falls to almost zero",
            f"{curve[0]:.2g}, {curve[steps]:.2g}",
            curve[steps] < curve[0] / 10,
        )
    axes.set(xlabel="step", ylabel="normalised test error")
    axes.legend()
    figure.savefig(folder / "figure-2-5.png")


EXPERIMENTS: dict[str, Experiment] = {
    "figure-2-1": figure_2_1,
    "table-2.1": table_2_1,
    "figures-2-2-and-2-3": figures_2_2_and_2_3,
    "figure-2-4": figure_2_4,
    "table-2.3": table_2_3,
    "figure-2-5": figure_2_5,
}
