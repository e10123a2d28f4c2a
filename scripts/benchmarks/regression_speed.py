"""Time and memory of HyperBF and RBF, from 10 rows to 100,000, beside scikit-learn and SciPy."""

import copy
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.interpolate import RBFInterpolator
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold

from motorlearn.agents.models.hyperbf import HyperBF
from motorlearn.agents.models.rbf import RBF
from motorlearn.agents.models.regressor import Regressor
from motorlearn.arrays import Array
from motorlearn.scripts.benchmarks.measure import Row, cpu_seconds, peak_mb
from motorlearn.scripts.benchmarks.regression import PEER, noisy_process
from motorlearn.scripts.benchmarks.regression_problems import normalised_error, reach

_INPUTS, _NOISE = 8, 0.05
_SCIPY, _TREES = "SciPy RBFInterpolator", "scikit-learn boosted trees"

Job = Callable[[], object]


def run(quick: bool) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    X, y = reach(rng, 100_000, _INPUTS)
    Q, truth = reach(rng, 1000, _INPUTS)
    y, truth = y - truth.mean() + _NOISE * rng.normal(size=len(y)), truth - truth.mean()
    HyperBF().fit(X[:9], y[:9]).predict(Q)  # Compile.
    for rows in (10, 100) if quick else (10, 100, 1000):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            yield from list(_beside_a_process(X, y, rows, Q))
    for rows in (100, 500) if quick else (100, 1000):
        yield from _smoothing(X[:rows], y[:rows], Q, truth)
    for rows in (100, 500) if quick else (100, 1000, 5000):
        yield from _interpolation(X[:rows], y[:rows], Q)
    for rows in (2000,) if quick else (10_000, 100_000):
        yield from _large(X[:rows], y[:rows], Q, truth)


def milliseconds(job: Job) -> float:
    """The least CPU time of as many calls as fit in about a second, up to 20."""
    first = cpu_seconds(job, repeats=1)
    return 1e3 * min(first, cpu_seconds(job, repeats=min(int(1 / (first + 1e-9)), 19)))


def timed(name: str, ours: Job, peer: str, theirs: Job) -> Row:
    """Our time and memory for a job, beside the peer's time."""
    return Row(name, milliseconds(ours), "ms", peer, milliseconds(theirs), peak_mb(ours))


def queries(
    name: str, model: Regressor, peer: str, predict: Callable[[Array], Any], Q: Array
) -> Iterator[Row]:
    """Predictions and Jacobians, one and many. The peer's Jacobians are forward differences."""
    inputs = Q.shape[1]
    for some in Q[:1], Q:
        nudged = (some[:, None] + 1e-6 * np.eye(inputs + 1, inputs)).reshape(-1, inputs)
        for method, theirs in (model.predict, some), (model.jacobian, nudged):
            job = f"{name}: {method.__name__} {len(some):,}"
            yield timed(job, partial(method, some), peer, partial(predict, theirs))


def _beside_a_process(X: Array, y: Array, rows: int, Q: Array) -> Iterator[Row]:
    model, peer, name = HyperBF(), noisy_process(_INPUTS), f"HyperBF, {rows:,} rows"
    fit, peer_fit = (partial(each.fit, X[:rows], y[:rows]) for each in (model, peer))
    yield (fitted := timed(f"{name}: fit", fit, PEER, peer_fit))

    more, warm = rows + rows // 10, copy.copy(model).set_params(warm_start=True)
    for job, step in [
        ("warm fit with a tenth more", lambda: copy.copy(warm).fit(X[:more], y[:more])),
        ("partial_fit of one row", lambda: copy.copy(model).partial_fit(X[-1:], y[-1:])),
    ]:
        again = f"{PEER}, fitted again", fitted.peer_value
        yield Row(f"{name}: {job}", milliseconds(step), "ms", *again, peak_mb(step))
    if rows < 100:
        return
    yield from queries(name, model, PEER, peer.predict, Q)
    theirs = partial(peer.predict, return_std=True)
    # The first large batch after a fit prepares for the next ones.
    unused = [copy.deepcopy(model) for _ in range(21)]
    for job, ours, some in [
        ("1", model.uncertainty, Q[:1]),
        ("1,000, the first time", lambda Q: unused.pop().uncertainty(Q), Q),
        ("1,000", model.uncertainty, Q),
    ]:
        yield timed(f"{name}: uncertainty {job}", partial(ours, some), PEER, partial(theirs, some))


def _large(X: Array, y: Array, Q: Array, truth: Array) -> Iterator[Row]:
    """An exact Gaussian process is out of reach here, so the peer is boosted trees."""
    peer = HistGradientBoostingRegressor(max_iter=1000, random_state=0)
    peer_ms = milliseconds(partial(peer.fit, X, y))
    peer_error = normalised_error(peer.predict(Q), truth)
    for model in HyperBF(), RBF():
        name, fit = f"{type(model).__name__}, {len(X):,} rows", partial(model.fit, X, y)
        yield Row(f"{name}: fit", milliseconds(fit), "ms", _TREES, peer_ms, peak_mb(fit))
        error = normalised_error(model.predict(Q), truth)
        yield Row(f"{name}: test", error, "normalised error", _TREES, peer_error)
        ours = partial(model.predict, Q)
        yield timed(f"{name}: predict 1,000", ours, _TREES, partial(peer.predict, Q))


def _cross_validated_scipy(X: Array, y: Array) -> RBFInterpolator:
    def error(smoothing: float) -> float:
        return sum(
            float(np.sum((RBFInterpolator(X[a], y[a], None, smoothing, "cubic")(X[b]) - y[b]) ** 2))
            for a, b in KFold(5).split(X)
        )

    return RBFInterpolator(X, y, None, min([0.0, 0.01, 0.1, 1.0, 10.0], key=error), "cubic")


def _smoothing(X: Array, y: Array, Q: Array, truth: Array) -> Iterator[Row]:
    name, model, theirs = f"RBF, {len(X):,} rows", RBF(), partial(_cross_validated_scipy, X, y)
    yield timed(f"{name}: fit, choosing the smoothing", partial(model.fit, X, y), _SCIPY, theirs)
    errors = normalised_error(model.predict(Q), truth), normalised_error(theirs()(Q), truth)
    yield Row(f"{name}: test", errors[0], "normalised error", _SCIPY, errors[1])


def _interpolation(X: Array, y: Array, Q: Array) -> Iterator[Row]:
    name, model = f"RBF, {len(X):,} rows", RBF(smoothing=0)
    theirs = partial(RBFInterpolator, X, y, kernel="cubic")
    yield timed(f"{name}: interpolate", partial(model.fit, X, y), _SCIPY, theirs)
    yield from queries(name, model, _SCIPY, theirs(), Q)
