"""What every built-in regressor must do."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import check_estimator

from motorlearn import RBF, HyperBF, LocalRegression
from motorlearn.agents.storage.archive import read_archive, write_archive

DEFAULTS = [HyperBF(), RBF(), LocalRegression()]
VARIANTS = [
    HyperBF(metric="full", degree=2),
    HyperBF(12, degree=0),
    HyperBF(20, method="derivative", width=1.0),
    HyperBF(8, method="levenberg_marquardt", width=1.0, move_centers=True, max_iter=5),
    RBF("gaussian", width=2.0),
    RBF("multiquadric", centers=20),
    RBF("inverse_multiquadric", width=2.0, degree=0),
    RBF("thin_plate", degree=3),
    RBF("linear", smoothing=0),
    LocalRegression(degree=2),
]


@pytest.fixture(params=DEFAULTS, ids=repr)
def model(request):
    return clone(request.param)


@pytest.fixture(params=DEFAULTS + VARIANTS, ids=lambda each: " ".join(repr(each).split()))
def variant(request):
    return clone(request.param)


def truth(X):
    return np.column_stack([np.sin(2 * X[:, 0]) + X[:, 1] ** 2, 5 + 3 * X[:, 0] * X[:, 2]])


def rms(values):
    return np.sqrt(np.mean(values**2))


def data(rows=80, noise=0.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (rows, 3))
    return X, truth(X) + noise * rng.normal(size=(rows, 2)), rng.uniform(-0.8, 0.8, (20, 3))


def test_estimator_checks(model):
    reason = "Sample weights are precisions, not counts."
    expected = {"check_sample_weight_equivalence_on_dense_data": reason}
    check_estimator(model, expected_failed_checks=expected, on_skip=None)


def test_learns_a_smooth_function(model):
    X, Y, Q = data(200)
    assert rms(model.fit(X, Y).predict(Q) - truth(Q)) < 0.1


def test_shapes_follow_y(model):
    X, Y, Q = data(30)
    for y, outputs in [(Y, (2,)), (Y[:, :1], (1,)), (Y[:, 0], ())]:
        model.fit(X, y)
        assert model.predict(Q).shape == model.uncertainty(Q).shape == (20, *outputs)
        assert model.jacobian(Q).shape == (20, *outputs, 3)


def test_jacobian_matches_finite_differences(variant):
    X, Y, Q = data(noise=0.01)
    units = np.array([1.0, 100.0, 0.01])
    variant.fit(X * units, Y)
    # Local fits bend where their neighbours change; wide networks round at about 1e-7.
    size = 1e-6 if isinstance(variant, LocalRegression) else 1e-3
    for i, step in enumerate(size * np.diag(units)):
        change = variant.predict(Q * units + step) - variant.predict(Q * units - step)
        assert_allclose(
            variant.jacobian(Q * units)[:, :, i] * units[i], change / (2 * size), atol=1e-3
        )


def test_kernel_is_a_snapshot_of_predict_and_jacobian(variant):
    X, Y, Q = data(noise=0.01)
    X, Q = 3 * X + 7, 3 * Q + 7
    kernel = variant.fit(X, Y).kernel()
    values, slopes = variant.predict(Q), variant.jacobian(Q)
    variant.partial_fit(Q, np.zeros((20, 2)))
    value, jacobian = np.empty(2), np.empty((2, 3))
    for x, expected, expected_slope in zip(Q, values, slopes, strict=True):
        kernel.function(kernel.parameters, x, value, np.empty((0, 0)))
        assert_allclose(value, expected, atol=1e-8)
        kernel.function(kernel.parameters, x, value, jacobian)
        assert_allclose(value, expected, atol=1e-8)
        assert_allclose(jacobian, expected_slope, atol=1e-8)


def test_a_loaded_model_predicts_and_learns_the_same(variant, tmp_path):
    X, Y, Q = data(noise=0.01)
    unfitted = clone(variant)
    write_archive(tmp_path / "m.npz", "model", {"old": variant.fit(X, Y), "new": unfitted})
    loaded = read_archive(tmp_path / "m.npz", "model")
    assert loaded["new"].get_params() == unfitted.get_params()
    with pytest.raises(NotFittedError):
        loaded["new"].predict(Q)
    copies = [loaded["old"], pickle.loads(pickle.dumps(variant))]
    for copy in copies:
        for method in ("predict", "jacobian", "uncertainty"):
            assert_array_equal(getattr(copy, method)(Q), getattr(variant, method)(Q))
    expected = variant.partial_fit(2 * Q, truth(2 * Q)).predict(X)
    for copy in copies:
        assert_allclose(copy.partial_fit(2 * Q, truth(2 * Q)).predict(X), expected, atol=1e-6)


def test_column_names_are_kept_and_checked(model):
    X, Y, _ = data(30)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    loaded = type(model).from_data(model.fit(frame, Y).to_data())
    assert_array_equal(loaded.predict(frame), model.predict(frame))
    with pytest.raises(ValueError, match="feature names"):
        loaded.predict(frame[["c", "b", "a"]])


def test_rows_one_at_a_time_from_the_first(model):
    X, Y, Q = data(120)
    for x, y in zip(X, Y, strict=True):
        model.partial_fit(x[None], y[None])
    assert rms(model.predict(Q) - truth(Q)) < 0.15


def test_a_column_that_starts_to_vary_is_learned(model):
    X, _, Q = data(200)
    X[:150, 2] = 0.0
    y = X[:, 0] + 2 * X[:, 2]
    model.fit(X[:150], y[:150]).partial_fit(X[150:], y[150:])
    assert_allclose(model.predict(Q), Q[:, 0] + 2 * Q[:, 2], atol=0.05)


@pytest.mark.parametrize("batches", [1, 20])
def test_later_rows_that_show_far_more_are_learned(model, batches):
    X, _, Q = data(350)
    X[:200] *= 1e-4
    Y = truth(X) + 0.01 * np.random.default_rng(1).normal(size=(350, 2))
    model.fit(X[:200], Y[:200])
    for rows in np.array_split(np.arange(200, 350), batches):
        model.partial_fit(X[rows], Y[rows])
    assert rms(model.predict(Q) - truth(Q)) < 0.15


def test_weights_are_precisions(model):
    X, Y, Q = data(200, noise=0.01)
    Y[::4] += 10 * np.random.default_rng(1).normal(size=(50, 2))
    weights = np.where(np.arange(200) % 4, 1e4, 1e-2)
    assert np.abs(model.fit(X, Y, weights).predict(Q) - truth(Q)).max() < 0.2


def test_a_row_of_weight_zero_is_left_out(model):
    X, Y, Q = data()
    expected = model.fit(X[1:], Y[1:]).predict(Q)
    X[0], Y[0] = 1e9, -1e9
    assert_array_equal(model.fit(X, Y, np.arange(80) > 0).predict(Q), expected)


def test_uncertainty_covers_the_error_and_grows_away_from_the_data(model):
    X, Y, Q = data(200, noise=0.05)
    near = model.fit(X, Y).uncertainty(Q)
    assert 0.3 < rms((model.predict(Q) - truth(Q)) / near) < 2.5
    assert (model.uncertainty(Q + 4) > 3 * near).all()


def test_a_large_batch_has_the_uncertainties_of_its_rows(variant):
    for noise in (0.05, 0.0, 0.5):
        X, Y, Q = data(noise=noise)
        Q = np.vstack([Q, 3 * Q, 1e4 * Q])
        expected = variant.fit(X, Y).uncertainty(Q)
        assert_allclose(variant.uncertainty(np.tile(Q, (10, 1)))[-60:], expected, rtol=1e-3)


@pytest.mark.parametrize(("inputs", "outputs"), [(1001, 1), (1, 1001)])
def test_absurd_sizes_are_refused(model, inputs, outputs):
    with pytest.raises(ValueError, match=r"number of (in|out)puts .* not 1001"):
        model.fit(np.eye(5, inputs), np.eye(5, outputs))


def test_the_callers_arrays_are_neither_changed_nor_kept(model):
    X, Y, Q = data()
    expected = clone(model).fit(X, Y).partial_fit(2 * Q, truth(2 * Q)).predict(Q)
    model.fit(X, Y)
    assert_array_equal(X, data()[0])
    X[:], Y[:] = 0.0, 0.0
    assert_array_equal(model.partial_fit(2 * Q, truth(2 * Q)).predict(Q), expected)


def test_bad_data_is_refused_and_the_fit_survives(model):
    X, Y, Q = data(30)
    expected = model.fit(X, Y).predict(Q)
    holed = np.where(np.eye(30, 2), np.nan, Y)
    cases = [
        ((holed, Y), "NaN"),
        ((X, holed), "NaN"),
        ((X, Y + np.inf), "infinity"),
        ((X[:0], Y[:0]), "0 sample"),
        ((X, Y[1:]), "inconsistent numbers"),
        ((X[:, 0], Y), "2D array"),
        ((X, Y, -np.ones(30)), "not negative"),
        ((X, Y, np.ones(3)), "30 rows"),
    ]
    for arguments, message in cases:
        for learn in (model.fit, model.partial_fit):
            with pytest.raises(ValueError, match=message):
                learn(*arguments)
    with pytest.raises(ValueError, match="zero"):
        model.fit(X[:, :2], Y, np.zeros(30))
    with pytest.raises(ValueError, match="1 outputs"):
        model.partial_fit(X, Y[:, 0])
    with pytest.raises(ValueError, match="2 features"):
        model.predict(Q[:, :2])
    with pytest.raises(ValueError, match="degree"):
        model.set_params(degree=-1).fit(X[:, :2], Y[:, 0])
    assert_array_equal(model.predict(Q), expected)


def test_repeated_inputs_are_averaged(variant):
    variant.set_params(**({"degree": 1} if variant.degree == 3 else {}))
    variant.fit([[0], [0], [0], [1], [2]], [0.9, 1, 1.1, 2, 3])
    assert_allclose(variant.predict([[0], [1], [2]]), [1, 2, 3], atol=0.05)


@pytest.mark.parametrize("unfitted", [HyperBF(), RBF()], ids=repr)
def test_rows_logged_twice_do_not_hide_the_noise(unfitted):
    X, Y, Q = data(200, noise=0.3)
    twice = np.append(np.arange(200), np.arange(40))
    once = rms(clone(unfitted).fit(X, Y).predict(Q) - truth(Q))
    assert rms(clone(unfitted).fit(X[twice], Y[twice]).predict(Q) - truth(Q)) < 1.3 * once


@pytest.mark.parametrize("column", [[5.0], [0.0], [0.3, 0.1 + 0.2]])
def test_a_constant_column_changes_nothing(model, column):
    X, Y, Q = data(noise=0.05)
    expected = model.fit(X, Y).predict(Q)
    model.fit(np.column_stack([np.resize(column, 80), X]), Y)
    Q = np.column_stack([np.resize([*column, 9.0], 20), Q])
    assert_allclose(model.predict(Q), expected, atol=1e-5)
    assert not model.jacobian(Q)[:, :, 0].any()


@pytest.mark.parametrize("constant", [0.0, 0.1, -3e12])
def test_a_constant_output_is_that_constant_everywhere(variant, constant):
    X, _, Q = data(30)
    variant.fit(X, np.full(30, constant))
    assert_array_equal(variant.predict(np.vstack([Q, 1e3 * Q])), constant)
    assert np.isfinite(variant.uncertainty(Q)).all()


@pytest.mark.parametrize("noise", [0.0, 0.05])
def test_offsets_and_units_change_nothing(model, noise):
    X, Y, Q = data(noise=noise)
    expected = model.fit(X, Y).predict(Q)
    for shift, inputs, outputs in [
        (1e8, 1.0, 1.0),
        (0.0, np.array([1e6, 1, 1]), 1.0),
        (0.0, 1.0, np.array([1, 1e6])),
        (0.0, 1e-170, 1e130),
    ]:
        predicted = model.fit(X * inputs + shift, Y * outputs).predict(Q * inputs + shift)
        assert_allclose(predicted / outputs, expected, rtol=1e-4, atol=1e-4)


def test_far_queries_are_finite_and_not_zero(variant):
    X, Y, Q = data(40)
    variant.fit(X, Y + 100)
    for distance in (1e3, 1e12, 1e300):
        for method in (variant.predict, variant.jacobian, variant.uncertainty):
            assert np.isfinite(method(distance * Q)).all()
        assert variant.predict(distance * Q).all()


@pytest.mark.parametrize("unfitted", DEFAULTS + VARIANTS[:4] + VARIANTS[6:], ids=lambda _: "")
@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(1, 7), st.integers(1, 4), st.integers(0, 2**32 - 1))
def test_few_and_tied_rows_give_a_sane_fit(unfitted, rows, inputs, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(0, 3, (rows, inputs)), 10 + rng.integers(0, 3, rows)
    model = clone(unfitted).fit(X, y)
    assert (np.abs(model.predict(X) - 11) < 2).all()
    Q = rng.normal(size=(5, inputs))
    assert np.isfinite(model.jacobian(Q)).all()
    assert np.isfinite(model.uncertainty(Q)).all()
