"""Time and memory of HyperBF and RBF, from 10 rows to 100,000, beside scikit-learn and SciPy."""

import copy
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy.interpolate import RBFInterpolator
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold

from motorlearn.agents.models.hyperbf import HyperBF
from motorlearn.agents.models.rbf import RBF
from motorlearn.arrays import Array
from motorlearn.scripts.benchmarks.measure import Row, cpu_seconds, peak_mb
from motorlearn.scripts.benchmarks.regression import PEER, noisy_process
from motorlearn.scripts.benchmarks.regression_problems import normalised_error, reach

_INPUTS, _NOISE = 8, 0.05


def run(quick: bool) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    X, y = reach(rng, 100_000, _INPUTS)
    Q, truth = reach(rng, 1000, _INPUTS)
    y, truth = y - truth.mean() + _NOISE * rng.normal(size=len(y)), truth - truth.mean()
    HyperBF().fit(X[:9], y[:9]).predict(Q)  # Compile.
    for rows in (10, 100) if quick else (10, 100, 1000):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            yield from list(_beside_a_process(X, y, rows, Q))
    for rows in (2000,) if quick else (10_000, 100_000):
        yield from _large(X[:rows], y[:rows], Q, truth)
    rows = 200 if quick else 1000
    yield from _beside_scipy(X[:rows], y[:rows], Q, truth)


def _timed(job: str, ours: Callable[[], object], peer: str, theirs: Callable[[], object]) -> Row:
    return Row(job, 1e3 * cpu_seconds(ours), "ms", peer, 1e3 * cpu_seconds(theirs), peak_mb(ours))


def _beside_a_process(X: Array, y: Array, rows: int, Q: Array) -> Iterator[Row]:
    model, peer, job = HyperBF(), noisy_process(_INPUTS), f"HyperBF, {rows:,} rows"
    fit, peer_fit = (partial(each.fit, X[:rows], y[:rows]) for each in (model, peer))
    peer_ms = 1e3 * cpu_seconds(peer_fit, repeats=1 if rows > 100 else 3)
    yield Row(f"{job}: fit", 1e3 * cpu_seconds(fit), "ms", PEER, peer_ms, peak_mb(fit))

    more, warm = rows + rows // 10, copy.copy(model).set_params(warm_start=True)
    for name, step in [
        ("warm fit with a tenth more", lambda: copy.copy(warm).fit(X[:more], y[:more])),
        ("partial_fit of one row", lambda: copy.copy(model).partial_fit(X[-1:], y[-1:])),
    ]:
        yield Row(f"{job}: {name}", 1e3 * cpu_seconds(step), "ms", peak_mb=peak_mb(step))
    if rows < 100:
        return
    nudged = (Q[:, None] + 1e-6 * np.eye(_INPUTS + 1, _INPUTS)).reshape(-1, _INPUTS)
    for name, ours, theirs in [
        ("predict one row", partial(model.predict, Q[:1]), partial(peer.predict, Q[:1])),
        ("predict 1,000", partial(model.predict, Q), partial(peer.predict, Q)),
        ("1,000 Jacobians", partial(model.jacobian, Q), partial(peer.predict, nudged)),
        (
            "1,000 uncertainties",
            partial(model.uncertainty, Q),
            partial(peer.predict, Q, return_std=True),
        ),
    ]:
        yield _timed(f"{job}: {name}", ours, PEER, theirs)


def _large(X: Array, y: Array, Q: Array, truth: Array) -> Iterator[Row]:
    """An exact Gaussian process is out of reach here, so the peer is boosted trees."""
    models = HyperBF(), HistGradientBoostingRegressor(max_iter=1000, random_state=0)
    seconds = [cpu_seconds(partial(model.fit, X, y), repeats=1) for model in models]
    errors = [normalised_error(model.predict(Q), truth) for model in models]
    job, peer = f"HyperBF, {len(X):,} rows", "scikit-learn boosted trees"
    yield Row(
        f"{job}: fit", seconds[0], "s", peer, seconds[1], peak_mb(partial(models[0].fit, X, y))
    )
    yield Row(f"{job}: test", errors[0], "normalised error", peer, errors[1])


def _cross_validated_scipy(X: Array, y: Array) -> RBFInterpolator:
    def error(smoothing: float) -> float:
        return sum(
            float(np.sum((RBFInterpolator(X[a], y[a], None, smoothing, "cubic")(X[b]) - y[b]) ** 2))
            for a, b in KFold(5).split(X)
        )

    return RBFInterpolator(X, y, None, min([0.0, 0.01, 0.1, 1.0, 10.0], key=error), "cubic")


def _beside_scipy(X: Array, y: Array, Q: Array, truth: Array) -> Iterator[Row]:
    job, name = f"RBF, {len(X):,} rows", "SciPy RBFInterpolator"
    exact = partial(RBFInterpolator, X, y, kernel="cubic")
    yield _timed(f"{job}: interpolate", partial(RBF(smoothing=0).fit, X, y), name, exact)
    model, validated = RBF(), partial(_cross_validated_scipy, X, y)
    yield _timed(f"{job}: fit, choosing the smoothing", partial(model.fit, X, y), name, validated)
    peer = validated()
    yield _timed(f"{job}: predict 1,000", partial(model.predict, Q), name, partial(peer, Q))
    errors = normalised_error(model.predict(Q), truth), normalised_error(peer(Q), truth)
    yield Row(f"{job}: test", errors[0], "normalised error", name, errors[1])
