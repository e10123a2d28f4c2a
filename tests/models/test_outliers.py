"""A few bad rows must not decide a fit, and real features must not be taken for bad rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from motorlearn import RBF, ExpectedReward, HyperBF, LocalRegression
from motorlearn.agents.models.features import Features
from motorlearn.agents.models.posterior import Posterior
from motorlearn.agents.storage.archive import read_archive, write_archive


@pytest.fixture(params=[HyperBF(), RBF(), LocalRegression()], ids=repr)
def model(request):
    return clone(request.param)


def wave(X):
    return np.sin(3 * X[:, 0]) + X[:, 1] ** 2


def data(rows, seed=0, inputs=2, noise=0.05):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (rows, inputs))
    return X, wave(X) + noise * rng.normal(size=rows)


def test_one_row_in_forty_that_is_sixty_deviations_off_is_ignored(model):
    for seed in range(40):
        X, y = data(40, seed)
        expected = clone(model).fit(X[1:], y[1:]).predict(X)
        y[0] += 3 * (-1) ** seed
        assert_allclose(model.fit(X, y).predict(X), expected, atol=1e-9)
        assert_array_equal(model.outliers_[1], y[:1])


@pytest.mark.parametrize("unfitted", [HyperBF(), RBF(), LocalRegression()], ids=repr)
@settings(derandomize=True, deadline=None, max_examples=12)
@given(
    st.integers(30, 150),
    st.integers(1, 2),
    st.sampled_from([20.0, -9999.0, 1e9, 1e30]),
    st.sampled_from([0.0, 0.05]),
    st.integers(0, 2**32 - 1),
)
def test_gross_values_are_set_aside_whatever_their_size(unfitted, rows, bad, size, noise, seed):
    X, y = data(rows, seed, noise=noise)
    y[:bad] = size
    model = clone(unfitted).fit(X, y)
    assert np.median(np.abs(model.predict(X) - wave(X))) < 0.1
    assert (model.outliers_[1] == size).sum() == bad


def test_a_tenth_of_the_rows_may_hold_an_error_code(model):
    X, y = data(200, inputs=3)
    y[::10] = 1e6
    assert_array_equal(model.fit(X, y).outliers_[0], X[::10])


def test_outliers_are_found_among_more_rows_than_are_examined(model):
    X, y = data(1300)
    y[::100] += 2
    model.set_params(**{"search_rows": 200} if isinstance(model, HyperBF) else {})
    model.set_params(**{"centers": 60} if isinstance(model, RBF) else {})
    assert_array_equal(model.fit(X, y).outliers_[0], X[::100])


def test_each_output_is_checked_in_its_own_units(model):
    X, y = data(120)
    Y = np.column_stack([1e6 * y, 1e-6 * X.sum(axis=1) ** 2])
    Y[7, 1] += 2e-5
    assert_array_equal(model.fit(X, Y).outliers_[1], Y[[7]])


def test_a_row_that_is_known_to_be_noisy_is_no_outlier(model):
    X, y = data(120)
    y[0] += 3
    assert not len(model.fit(X, y, np.append(1e-4, np.ones(119))).outliers_[1])


def test_the_screen_can_be_switched_off(model):
    X, y = data(60)
    y[0] = 1000
    assert model.set_params(robust=False).fit(X, y).predict(X[:1]) > 10
    with pytest.raises(ValueError, match="robust"):
        model.set_params(robust="no").fit(X, y)


@pytest.mark.parametrize("unfitted", [HyperBF(), RBF()], ids=repr)
def test_exact_rows_are_still_interpolated(unfitted):
    for seed in range(10):
        X, y = data(40, seed, noise=0.0)
        assert_allclose(clone(unfitted).fit(X, y).predict(X), y, atol=0.01)


def trajectories(rng):
    """Five damped motions that crowd towards rest."""
    t = np.linspace(0, 2, 40)[:, None]
    waves = (np.sin(t * rng.uniform(1, 3, 3) + rng.uniform(0, 6, 3)) for _ in range(5))
    return np.vstack([each * np.exp(-t * t) for each in waves])


def cloud(rows, inputs):
    return lambda rng: rng.uniform(-1, 1, (rows, inputs))


FEATURES = {
    "kink": (cloud(60, 1), lambda X: np.abs(X[:, 0])),
    "pole": (cloud(40, 1), lambda X: 1 / (X[:, 0] + 1.02)),
    "end stop": (trajectories, lambda X: wave(X) - 20 * np.maximum(X[:, 0] - 0.7, 0)),
    "sparse reward": (cloud(150, 3), lambda X: 1.0 * (np.hypot(X[:, 0], X[:, 1]) < 0.15)),
    "bonus": (cloud(200, 5), lambda X: (np.hypot(X[:, 0], X[:, 1]) < 0.25) - 0.1 * X[:, 2] ** 2),
}


@pytest.mark.parametrize("name", FEATURES)
def test_sharp_features_are_kept(model, name):
    draw, function = FEATURES[name]
    for seed in range(3):
        X = draw(np.random.default_rng(seed))
        assert not len(model.fit(X, function(X)).outliers_[1])


def test_a_glitch_beside_a_real_feature_is_still_set_aside(model):
    X, y = data(200)
    y = np.where(X[:, 0] > 0.8, y + 5, y)
    y[X[:, 0].argmin()] = 500
    assert 500 in model.fit(X, y).outliers_[1]
    assert model.predict([[0.93, 0.0]]) > 4


def test_an_added_glitch_waits_and_a_feature_is_taken_in_once_rows_support_it(model, tmp_path):
    X, y = data(150)
    expected = model.fit(X, y).predict(X)
    near = np.array([[0.3, 0.3], [0.301, 0.3], [0.3, 0.301]])
    model.partial_fit(near[:1], [5.0]).partial_fit([[-0.5, -0.5]], [9999.0])
    assert_array_equal(model.predict(X), expected)
    write_archive(tmp_path / "m.npz", "model", {"model": model})
    model = read_archive(tmp_path / "m.npz", "model")["model"]
    assert_array_equal(model.outliers_[1], [5, 9999])
    model.partial_fit(near[1:2], [5.0]).partial_fit(near[2:], [5.0])
    assert_array_equal(model.outliers_[1], [9999])
    assert model.predict(near[:1]) > wave(near[:1]) + 0.5


def test_a_glitch_among_the_first_rows_of_a_stream_is_found_later(model):
    X, y = data(60)
    y[2] = 9999
    for row in range(60):
        model.partial_fit(X[[row]], y[[row]])
    assert_array_equal(model.outliers_[1], [9999])


def test_a_glitch_that_is_not_stored_does_not_bend_a_small_memory():
    X, y = data(300)
    y[0] = 1e9
    model = LocalRegression(capacity=100, forget="oldest").fit(X, y)
    assert model.n_stored_ == 100 and np.std(model.predict(X) - wave(X)) < 0.1


def test_an_outlier_has_no_share_in_the_equivalent_kernel():
    X, y = data(50)
    y[[3, 4, 49]] = 100, -100, 100
    model = RBF().fit(X, y)
    shares = model.equivalent_kernel(X)
    assert not shares[:, [3, 4, 49]].any()
    assert_allclose(shares @ y, model.predict(X), atol=1e-6)


def test_rare_jackpots_count_towards_an_expected_reward():
    X, y = data(200)
    y[::20] += 100
    assert np.mean(ExpectedReward(iterations=0).fit(X, y).predict(X)) == pytest.approx(
        y.mean(), rel=0.05
    )


def test_held_out_errors_are_those_of_fits_without_the_rows():
    X, y = data(30)
    weights, rows = np.linspace(0.5, 2, 30), np.arange(30)
    prior = Posterior.prior(Features.gaussian(np.eye(2), X, 1), 0.01, 0.0)
    fitted, without = rows != 9, np.array([2, 5])
    fit = prior.updated(X[fitted], y[fitted], weights[fitted])
    errors, deviations = fit.residuals(X, y, weights, fitted).held_out(rows, without)
    for row in 0, 2, 9:
        rest = ~np.isin(rows, [row, 2, 5] if row != 9 else []) & fitted
        other = prior.updated(X[rest], y[rest], weights[rest])
        mean = np.linalg.solve(other.triangle[:-1, :-1], other.triangle[:-1, -1])
        assert errors[row] == pytest.approx(y[row] - prior.features.design(X[[row]])[0][0] @ mean)
        variance = other.deviation(X[[row]])[0] ** 2 / other.scale() + 0.01 / weights[row]
        assert deviations[row] ** 2 == pytest.approx(variance)
