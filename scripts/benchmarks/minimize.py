"""The evaluations, time and memory that minimize needs, beside SciPy's and pySOT's optimisers."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import scipy.optimize

from motorlearn.agents.search.functions import PROBLEMS, Problem, helix, rosenbrock
from motorlearn.agents.search.optimizer import Optimizer, minimize
from motorlearn.arrays import Array
from motorlearn.kernel import one_thread
from motorlearn.scripts.benchmarks.measure import Row, cpu_seconds, peak_mb

BUDGET = 300
Function = Callable[[Array], float]
Solver = Callable[[Function, Array, int], object]  # function, box, seed


def _camel(x: Array) -> float:
    a, b = x
    return float((4 - 2.1 * a**2 + a**4 / 3) * a**2 + a * b + 4 * (b**2 - 1) * b**2)


def _himmelblau(x: Array) -> float:
    return float((x[0] ** 2 + x[1] - 11) ** 2 + (x[0] + x[1] ** 2 - 7) ** 2)


def _powell(x: Array) -> float:
    a, b, c, d = x
    return float((a + 10 * b) ** 2 + 5 * (c - d) ** 2 + (b - 2 * c) ** 4 + 10 * (a - d) ** 4)


def _dixon_price(x: Array) -> float:
    return float((x[0] - 1) ** 2 + np.arange(2, len(x) + 1) @ (2 * x[1:] ** 2 - x[:-1]) ** 2)


def _zakharov(x: Array) -> float:
    moment = np.arange(1, len(x) + 1) @ x / 2
    return float(x @ x + moment**2 + moment**4)


def _trid(x: Array) -> float:
    return float(np.sum((x - 1) ** 2) - x[1:] @ x[:-1])


def _levy(x: Array) -> float:
    w = (x - 1) / 4
    ripples = w[:-1] ** 2 @ (1 + 10 * np.sin(np.pi * (w[:-1] + 1) + 1) ** 2)
    ends = np.sin(np.pi * w[0]) ** 2 + w[-1] ** 2 * (1 + np.sin(2 * np.pi * w[-1]) ** 2)
    return float(ripples + ends)


def _broyden(x: Array) -> float:
    padded = np.pad(x, 1)
    return float(np.sum(((3 - 2 * x) * x - padded[:-2] - 2 * padded[2:] + 1) ** 2))


def _reach(angles: Array) -> float:
    """The squared distance from a goal pose of a planar arm with three unit links."""
    links = np.exp(1j * np.cumsum(angles))
    return float(abs(links.sum() - (1 + 1.8j)) ** 2 + abs(links[-1] - 1j) ** 2)


# The defaults were never tuned on these.
UNTUNED = {
    "six-hump camel": Problem(_camel, ((-3, 3), (-2, 2)), -1.031628, 1e-3),
    "Himmelblau": Problem(_himmelblau, ((-5, 5),) * 2, 0, 1e-3),
    "three-link reach": Problem(_reach, ((-math.pi, math.pi),) * 3, 0, 1e-3),
    "Levy, 3 inputs": Problem(_levy, ((-10, 10),) * 3, 0, 1e-3),
    "Powell singular": Problem(_powell, ((-4, 5),) * 4, 0, 1e-3),
    "Dixon-Price, 4 inputs": Problem(_dixon_price, ((-10, 10),) * 4, 0, 1e-3),
    "Zakharov, 5 inputs": Problem(_zakharov, ((-5, 10),) * 5, 0, 1e-3),
    "Broyden tridiagonal, 6 inputs": Problem(_broyden, ((-2, 1),) * 6, 0, 1e-3),
    "Trid, 10 inputs": Problem(_trid, ((-100, 100),) * 10, -210, 1e-3),
}
TUNED = PROBLEMS | {
    "helical, one whole turn": Problem(partial(helix, pitch=1, period=1), ((-2, 2),) * 3, 0, 0.0044)
}


def ours(function: Function, box: Array, seed: int) -> None:
    optimizer = Optimizer(box, seed=seed)
    while True:
        x = optimizer.ask()
        optimizer.tell(x, function(x))


def restarted(
    function: Function, box: Array, seed: int, method: str, centred: bool = False
) -> None:
    """A SciPy method, which starts again at random whenever it stops. BFGS may leave the box."""
    rng = np.random.default_rng(seed)
    start = box.mean(1) if centred else rng.uniform(*box.T)
    settings = {"bounds": box, "options": {"scale": centred}} if method == "COBYQA" else {}
    while True:
        scipy.optimize.minimize(function, start, method=method, **settings)
        start = rng.uniform(*box.T)


def dycors(function: Function, box: Array, seed: int) -> None:
    sot, poap = import_module("pySOT"), import_module("poap.controller")
    np.random.seed(seed)  # noqa: NPY002  pySOT draws from the global generator.
    inputs, problem = len(box), sot.optimization_problems.OptimizationProblem()
    problem.dim, (problem.lb, problem.ub) = inputs, box.T
    problem.int_var, problem.cont_var = np.array([], dtype=int), np.arange(inputs)
    controller = poap.SerialController(function)
    controller.strategy = sot.strategy.DYCORSStrategy(
        max_evals=BUDGET,
        opt_prob=problem,
        exp_design=sot.experimental_design.SymmetricLatinHypercube(inputs, 2 * inputs + 2),
        surrogate=sot.surrogate.RBFInterpolant(inputs, *box.T),
    )
    controller.run()


CENTRED: Solver = partial(restarted, method="COBYQA", centred=True)
COBYQA: dict[str, Solver] = {
    "COBYQA": partial(restarted, method="COBYQA"),
    "COBYQA, scaled, from the centre": CENTRED,
}
BFGS: Solver = partial(restarted, method="BFGS")


class _Over(BaseException):
    """The target or the budget has been reached. Solvers must not take it for a failed call."""


def evaluations(
    solver: Solver, problem: Problem, seed: int, shift: bool = True, budget: int = BUDGET
) -> float:
    """The calls that a solver makes to reach the target; infinity if the budget ends first."""
    if shift:
        problem = problem.shifted(np.random.default_rng([seed, 1]))
    values: list[float] = []

    def counted(x: Array) -> float:
        values.append(problem.function(x))
        if values[-1] <= problem.target or len(values) == budget:
            raise _Over
        return values[-1]

    with suppress(_Over), one_thread():
        solver(counted, np.array(problem.bounds, dtype=float), seed)
    return len(values) if values[-1] <= problem.target else math.inf


def _compare(
    name: str, problem: Problem, peers: dict[str, Solver], seeds: int
) -> Iterator[tuple[Row, Row]]:
    """For each peer, the median evaluations and the runs that succeeded."""

    def measure(solver: Solver) -> tuple[float, int]:
        # A shift could put Hartman's deepest well, which touches the wall, out of the box.
        counts = [evaluations(solver, problem, seed, name != "hartman") for seed in range(seeds)]
        return float(np.median(np.minimum(counts, BUDGET))), int(np.isfinite(counts).sum())

    median, solved = measure(ours)
    for peer, solver in peers.items():
        peer_median, peer_solved = measure(solver)
        yield (
            Row(f"{name}: median to target, at most {BUDGET}", median, "calls", peer, peer_median),
            Row(f"{name}: solved", solved, f"of {seeds}", peer, peer_solved, higher_is_better=True),
        )


def _own_time(inputs: int, budget: int) -> Row:
    """What a whole search costs on a function that costs nothing."""
    endless = Problem(rosenbrock, ((-2, 2),) * inputs, -math.inf, 0)
    jobs = [partial(evaluations, each, endless, 0, budget=budget) for each in (ours, CENTRED)]
    mine, peer = (1000 * cpu_seconds(job, repeats=1) / budget for job in jobs)
    name = f"time for each of {budget:,} evaluations, {inputs} inputs"
    return Row(name, mine, "ms", "COBYQA", peer, peak_mb(jobs[0]))


def _suggestion_time(inputs: int, noise: float) -> Row:
    rng, optimizer = np.random.default_rng(0), Optimizer([(-2, 2)] * inputs, seed=0)

    def step() -> None:
        x = optimizer.ask()
        optimizer.tell(x, rosenbrock(x) + noise * rng.normal())

    seconds = [cpu_seconds(step, repeats=1) for _ in range(220)]
    job = f"slowest suggestion at 200 to 220 points, {inputs} inputs{', noisy' if noise else ''}"
    memory = max(peak_mb(step) for _ in range(20))
    return Row(job, 1000 * max(seconds[200:]), "ms", peak_mb=memory)


def _noisy_branin(seeds: int) -> Row:
    """The true excess over the minimum at the point returned after 100 noisy evaluations."""

    def true_values(seed: int) -> tuple[float, float]:
        rng = np.random.default_rng([seed, 1])
        problem = PROBLEMS["branin"].shifted(rng)

        def noisy(x: Array) -> float:
            return problem.function(x) + rng.normal()

        mine = minimize(noisy, problem.bounds, 100, seed=seed)
        centre, options = np.mean(problem.bounds, axis=1), {"maxfev": 100, "scale": True}
        peer = scipy.optimize.minimize(
            noisy, centre, method="COBYQA", bounds=problem.bounds, options=options
        )
        return problem.function(mine.x), problem.function(peer.x)

    values = np.median([true_values(seed) for seed in range(seeds)], axis=0)
    mine, peer = values - PROBLEMS["branin"].minimum
    return Row("branin with noise of 1: true error after 100 calls", mine, "", "COBYQA", peer)


def run(quick: bool) -> Iterator[Row]:
    seeds = 2 if quick else 20
    peers = {"BFGS": BFGS, **COBYQA}
    if not find_spec("pySOT"):
        yield Row("DYCORS: skipped, as pySOT is not installed", math.nan, "")
    elif not quick:
        peers["pySOT DYCORS"] = dycors
    for name, problem in list(TUNED.items())[: 2 if quick else None]:
        for rows in _compare(name, problem, peers, seeds):
            yield from rows

    medians = []  # for each function, ours and then each COBYQA's
    for name, problem in list(UNTUNED.items())[: 2 if quick else None]:
        compared = list(_compare(name, problem, COBYQA, seeds))
        theirs = [calls.peer_value or math.inf for calls, _ in compared]
        medians.append([compared[0][0].value, *theirs, min(theirs)])
        for rows in compared:
            yield from rows
    mine, *means = np.exp(np.log(medians).mean(0))
    for peer, mean in zip([*COBYQA, "the better COBYQA on each"], means, strict=True):
        yield Row("untuned functions: geometric mean of medians", mine, "calls", peer, mean)

    yield _noisy_branin(seeds)
    for inputs, budget in [(2, 100)] if quick else [(2, 100), (7, 100), (7, 1000), (30, 300)]:
        yield _own_time(inputs, budget)
    for inputs, noise in [(2, 0.0)] if quick else [(2, 0.0), (7, 0.0), (7, 1.0), (30, 0.0)]:
        yield _suggestion_time(inputs, noise)
