"""Local regression beside scikit-learn's nearest neighbours, and the feedforward agent."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from motorlearn.agents.catalogue import make_agent
from motorlearn.agents.models.local import LocalRegression
from motorlearn.agents.planning.dynamics import evaluate
from motorlearn.arrays import Array
from motorlearn.scripts.benchmarks import regression_problems as problems
from motorlearn.scripts.benchmarks.measure import Row, cpu_seconds, peak_mb

PEER = "KNeighborsRegressor"


def run(quick: bool) -> Iterator[Row]:
    yield from _accuracy(200 if quick else 1000)
    for rows in (2000,) if quick else (10_000, 100_000):
        yield from _speed(rows)
    yield from _compiled(300 if quick else 2000)
    for regressor in ("linear",) if quick else ("linear", "quadratic", "hyperbf"):
        yield Row(f"feedforward, {regressor}: to within 5%", _movements(regressor), "movements")


def _accuracy(rows: int) -> Iterator[Row]:
    rng = np.random.default_rng(7)
    for name, draw, noise in (
        ("inverse dynamics", problems.inverse_dynamics, 0.0),
        ("noisy Friedman, 8 inputs", partial(problems.friedman, inputs=8), 1.0),
        ("noisy Friedman, 32 inputs", partial(problems.friedman, inputs=32), 1.0),
    ):
        (X, y), (queries, truth) = draw(rng, rows), draw(rng, 1000)
        y = y + noise * rng.normal(size=y.shape)
        tuned = GridSearchCV(KNeighborsRegressor(weights="distance"), {"n_neighbors": range(1, 31)})
        peer = make_pipeline(StandardScaler(), tuned).fit(X, y)
        for degree in (1, 2):
            theirs, ours = (
                problems.normalised_error(model.predict(queries), truth)
                for model in (peer, LocalRegression(degree).fit(X, y))
            )
            yield Row(f"{name}, degree {degree}", ours, "normalised error", PEER, theirs)


def _speed(rows: int) -> Iterator[Row]:
    """On a function of all eight inputs, which is the hardest case for a k-d tree."""
    rng = np.random.default_rng(rows)
    X, queries = rng.uniform(-1, 1, (rows + 200, 8)), rng.uniform(-1, 1, (1000, 8))
    y = np.sin(2 * X + np.roll(X, 1, axis=1)).sum(axis=1)
    ours, peer = LocalRegression(), KNeighborsRegressor()
    fits = [partial(model.fit, X[:rows], y[:rows]) for model in (ours, peer)]
    mine, theirs = (cpu_seconds(fit, 1) for fit in fits)
    yield Row(f"{rows:,} rows: fit, with tuning", mine, "s", peak_mb=peak_mb(fits[0]))

    def singly(model: Any) -> list[Array]:
        return [model.predict(query) for query in queries[:200, None]]

    for job, ask, count in (
        ("one query", singly, 200),
        ("a query in a batch", lambda model: model.predict(queries), len(queries)),
    ):
        times = [1e6 * cpu_seconds(partial(ask, model)) / count for model in (ours, peer)]
        yield Row(f"{rows:,} rows: {job}", times[0], "µs", PEER, times[1])
    added = cpu_seconds(lambda: [ours.partial_fit(X[[i]], y[[i]]) for i in range(-200, 0)], 1)
    yield Row(f"{rows:,} rows: add a row", 1e6 * added / 200, "µs", f"{PEER}.fit", 1e6 * theirs)


def _compiled(rows: int) -> Iterator[Row]:
    rng = np.random.default_rng(rows)
    kernel = LocalRegression().fit(*problems.inverse_dynamics(rng, rows)).kernel()
    queries = problems.inverse_dynamics(rng, 5000)[0]
    seconds = cpu_seconds(lambda: evaluate(kernel, queries, 2))
    yield Row(f"{rows:,} rows of 6 inputs: a planner's query", 1e6 * seconds / len(queries), "µs")


def _movements(regressor: str) -> float:
    """How many movements of practice come before the first one at the reward threshold."""
    env = gym.wrappers.RecordEpisodeStatistics[Any, Any](gym.make("motorlearn/TwoLinkCircle-v0"))
    threshold = gym.spec("motorlearn/TwoLinkCircle-v0").reward_threshold or 0.0
    make_agent("feedforward", env, seed=0, regressor=regressor).learn(400)
    return next((i for i, total in enumerate(env.return_queue) if total >= threshold), np.inf)
