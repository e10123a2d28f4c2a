"""Local regression beside scikit-learn's nearest neighbours, and the feedforward agent."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from motorlearn.agents.catalogue import make_agent
from motorlearn.agents.models.local import LocalRegression
from motorlearn.agents.planning.dynamics import evaluate
from motorlearn.scripts.benchmarks import regression_problems as problems
from motorlearn.scripts.benchmarks.measure import Row, cpu_seconds, peak_mb
from motorlearn.scripts.benchmarks.regression_speed import milliseconds, queries, timed

PEER = "KNeighborsRegressor"


def run(quick: bool) -> Iterator[Row]:
    yield from _accuracy(200 if quick else 1000)
    for rows in (200, 2000) if quick else (200, 10_000, 100_000):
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
        (X, y), (Q, truth) = draw(rng, rows), draw(rng, 1000)
        y = y + noise * rng.normal(size=y.shape)
        tuned = GridSearchCV(_peer(), {"n_neighbors": range(1, 31)})
        peer = make_pipeline(StandardScaler(), tuned).fit(X, y)
        for degree in (1, 2):
            theirs, ours = (
                problems.normalised_error(model.predict(Q), truth)
                for model in (peer, LocalRegression(degree).fit(X, y))
            )
            yield Row(f"{name}, degree {degree}", ours, "normalised error", PEER, theirs)


def _speed(rows: int) -> Iterator[Row]:
    """On a function of all eight inputs, which is the hardest case for a k-d tree."""
    rng, name = np.random.default_rng(rows), f"{rows:,} rows"
    X, Q = rng.uniform(-1, 1, (rows, 8)), rng.uniform(-1, 1, (1000, 8))
    y, truth = (np.sin(2 * Z + np.roll(Z, 1, axis=1)).sum(axis=1) for Z in (X, Q))
    # The peer chooses k on as many rows as we tune on.
    split = ShuffleSplit(1, test_size=min(rows // 5, 768), random_state=0)
    tuned = GridSearchCV(_peer(), {"n_neighbors": [2, 4, 8, 16, 32]}, cv=split)
    ours, plain = LocalRegression(), KNeighborsRegressor()
    yield timed(
        f"{name}: fit, with tuning", partial(ours.fit, X, y), PEER, partial(tuned.fit, X, y)
    )
    errors = [problems.normalised_error(model.predict(Q), truth) for model in (ours, tuned)]
    yield Row(f"{name}: test", errors[0], "normalised error", PEER, errors[1])

    refit = milliseconds(partial(plain.fit, X, y))
    yield from queries(name, ours, f"{PEER}, k = 5", plain.predict, Q)
    new = iter(zip(Q[:, None], truth[:, None], strict=True))

    def add() -> object:
        return ours.partial_fit(*next(new))

    added = 1e3 * cpu_seconds(lambda: [add() for _ in range(200)], repeats=1) / 200
    yield Row(f"{name}: add a row", added, "ms", f"{PEER}, fitted again", refit, peak_mb(add))


def _peer() -> KNeighborsRegressor:
    return KNeighborsRegressor(weights="distance")


def _compiled(rows: int) -> Iterator[Row]:
    rng = np.random.default_rng(rows)
    kernel = LocalRegression().fit(*problems.inverse_dynamics(rng, rows)).kernel()
    job = partial(evaluate, kernel, problems.inverse_dynamics(rng, 1000)[0], 2)
    name = f"{rows:,} rows of 6 inputs: 1,000 of a planner's queries"
    yield Row(name, milliseconds(job), "ms", peak_mb=peak_mb(job))


def _movements(regressor: str) -> float:
    """How many movements of practice come before the first one at the reward threshold."""
    env = gym.wrappers.RecordEpisodeStatistics[Any, Any](gym.make("motorlearn/TwoLinkCircle-v0"))
    threshold = gym.spec("motorlearn/TwoLinkCircle-v0").reward_threshold or 0.0
    make_agent("feedforward", env, seed=0, regressor=regressor).learn(400)
    return next((i for i, total in enumerate(env.return_queue) if total >= threshold), np.inf)
