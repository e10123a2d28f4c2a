import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline, RBFInterpolator
from scipy.spatial.distance import cdist

from motorlearn import RBF

SCIPY_NAMES = {
    "gaussian": "gaussian",
    "multiquadric": "multiquadric",
    "inverse_multiquadric": "inverse_multiquadric",
    "thin_plate": "thin_plate_spline",
    "cubic": "cubic",
    "linear": "linear",
}


def data(rows=50, inputs=2, noise=0.0):
    """Inputs of variance 1, on which our distances are the plain ones."""
    rng = np.random.default_rng(3)
    X = rng.uniform(size=(rows, inputs))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    y = np.sin(2 * X[:, 0]) * X[:, -1] + noise * rng.normal(size=rows)
    return X, y, rng.uniform(-1.5, 1.5, (30, inputs))


@pytest.mark.parametrize("smoothing", [0.0, 0.3])
@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("basis", SCIPY_NAMES)
def test_agrees_with_scipy(basis, degree, smoothing):
    X, y, Q = data()
    weights = np.linspace(1, 9, 50)
    width = 0.8 if "gauss" in basis or "quadric" in basis else None
    ours = RBF(basis, smoothing=smoothing, width=width, degree=degree).fit(X, y, weights)
    theirs = RBFInterpolator(
        X, y, None, smoothing / weights, SCIPY_NAMES[basis], 1 / (width or 1), degree
    )
    assert_allclose(ours.predict(Q), theirs(Q), atol=1e-7)
    assert_allclose(ours.equivalent_kernel(Q) @ y, theirs(Q), atol=1e-6)


@pytest.mark.parametrize("smoothing", [None, 0.0, 0.3])
@pytest.mark.parametrize("basis", ["cubic", "thin_plate", "linear"])
def test_the_square_solve_is_the_fit_on_features(basis, smoothing):
    X, y, Q = data(noise=0.2)
    X, Q = (np.column_stack([rows, rows.sum(axis=1), np.ones(len(rows))]) for rows in (X, Q))
    rows = X, np.column_stack([y, y**2]), np.linspace(1, 9, 50)
    square = RBF(basis, smoothing=smoothing).fit(*rows)
    assert_allclose(square.centers_[0], X)  # Features would have put them in another order.
    general = RBF(basis, smoothing=smoothing, centers=X).fit(*rows)
    for method in ("predict", "jacobian", "uncertainty"):
        assert_allclose(getattr(square, method)(Q), getattr(general, method)(Q), 1e-3, 1e-5)
    assert_allclose(square.smoothing_, general.smoothing_, rtol=1e-3)


@pytest.mark.parametrize("gap", [0.0, 1e-15, 1e-12, 1e-9])
@pytest.mark.parametrize("smoothing", [None, 0.0])
def test_rows_that_almost_coincide_are_averaged(gap, smoothing):
    X, y, Q = data()
    twins = RBF(smoothing=smoothing).fit(np.vstack([X, X + gap]), np.append(y - 0.01, y + 0.01))
    assert_allclose(twins.predict(Q), RBF(smoothing=0).fit(X, y).predict(Q), atol=0.03)


def test_thin_plate_orders_follow_the_dimension():
    X, y, _ = data(12, 1)
    order, grid = np.argsort(X[:, 0]), np.linspace(X.min(), X.max(), 40)
    spline = CubicSpline(X[order, 0], y[order], bc_type="natural")
    ours = RBF("thin_plate", order=2, smoothing=0).fit(X, y)
    assert_allclose(ours.predict(grid[:, None]), spline(grid), atol=1e-7)

    X, y, Q = data(40, 3)
    quintic = RBFInterpolator(X, y, kernel="quintic")
    assert_allclose(RBF("thin_plate", order=4, smoothing=0).fit(X, y).predict(Q), quintic(Q), 1e-6)


def test_smoothing_minimises_the_cross_validation_score():
    X, y, _ = data(60, noise=0.2)

    def score(smoothing):
        hat = RBFInterpolator(X, np.eye(60), smoothing=smoothing, kernel="cubic")(X)
        return np.sum((y - hat @ y) ** 2) / (60 - np.trace(hat)) ** 2

    model = RBF().fit(X, y)
    assert score(model.smoothing_) <= min(map(score, np.logspace(-6, 3, 60))) * (1 + 1e-6)
    assert model.noise_ == pytest.approx(0.2, rel=0.4)


def test_pure_noise_is_not_interpolated():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        assert RBF().fit(rng.normal(size=(100, 3)), rng.normal(size=100)).noise_ > 0.5


def test_each_output_has_its_own_smoothing():
    X, noisy, Q = data(noise=0.5)
    both = RBF().fit(X, np.column_stack([data()[1], noisy]))
    assert both.smoothing_[0] < both.smoothing_[1] / 10
    assert_allclose(both.predict(Q)[:, 1], RBF().fit(X, noisy).predict(Q), atol=1e-6)


def test_the_chosen_width_beats_narrow_and_wide_ones():
    X, y, Q = data(100, noise=0.01)
    errors = [
        np.std(RBF("gaussian", width=width).fit(X, y).predict(Q) - np.sin(2 * Q[:, 0]) * Q[:, 1])
        for width in (None, 0.3, 30.0)
    ]
    assert errors[0] < min(errors[1:]) / 3


def test_fewer_centres_solve_least_squares_under_the_side_conditions():
    X, y, Q = data(noise=0.1)
    centres = X[::4]
    free = np.linalg.svd(np.column_stack([np.ones(13), centres]).T)[2][3:].T

    def design(points):
        return np.column_stack([cdist(points, centres) ** 3 @ free, np.ones(len(points)), points])

    model = RBF(centers=centres, smoothing=0).fit(X, y)
    kernel = design(Q) @ np.linalg.pinv(design(X))  # eq. 2.8
    assert_allclose(model.equivalent_kernel(Q), kernel, atol=1e-8)
    assert_allclose(model.predict(Q), kernel @ y, atol=1e-8)


def test_the_equivalent_kernel_gives_the_smoothed_predictions():
    X, y, Q = data(noise=0.2)
    Y = np.column_stack([y, X[:, 0] ** 2 + 4])
    model = RBF().fit(X, Y, np.linspace(1, 5, 50))
    kernel = model.equivalent_kernel(Q)
    assert_allclose(np.einsum("qon,no->qo", kernel, Y), model.predict(Q), atol=1e-5)


def test_the_linear_basis_has_the_uncertainty_of_a_brownian_bridge():
    model = RBF("linear", degree=0, smoothing=0).fit([[0], [1], [2], [4]], [0, 1, -1, 2])
    t = np.array([0.1, 0.25, 0.5])
    spread = model.uncertainty(t[:, None])
    assert_allclose(spread / spread[-1], 2 * np.sqrt(t * (1 - t)), rtol=1e-6)


def test_uncertainty_belongs_to_the_latest_fit():
    X, y, Q = data()
    model = RBF(smoothing=0)
    before = model.fit(X[:10], y[:10]).uncertainty(Q)
    after = model.fit(X, y).uncertainty(Q)
    assert_allclose(after, RBF(smoothing=0).fit(X, y).uncertainty(Q))
    assert after.mean() < before.mean()


def test_rows_on_a_line_and_more_rows_than_centres():
    t = np.linspace(0, 1, 3000)
    X = np.column_stack([t, 2 * t])
    model = RBF(centers=60).fit(X, np.sin(6 * t))
    assert len(model.centers_) == 60
    assert_allclose(model.predict(X), np.sin(6 * t), atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"basis": "cubik"}, "Did you mean 'cubic'"),
        ({"degree": 0}, "degree must be a whole number from 1"),
        ({"width": 1.0}, "no width"),
        ({"order": 2}, "Only the thin_plate"),
        ({"basis": "thin_plate", "order": 1}, "order must"),
        ({"smoothing": -1}, "smoothing must"),
        ({"centers": 2}, "needs 3 centers"),
        ({"centers": [[1.0]]}, "1 columns"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        RBF(**options).fit(*data()[:2])


def test_interpolating_too_many_rows_is_refused():
    with pytest.raises(ValueError, match="at most 5,000 rows"):
        RBF(smoothing=0).fit(*data(5001)[:2])
