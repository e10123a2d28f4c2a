import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as gp

from motorlearn import HyperBF
from motorlearn.agents.models.features import choose_centres
from motorlearn.agents.models.hyperbf import fit_given
from motorlearn.agents.models.likelihood import Evidence, Hyperparameters
from motorlearn.agents.models.metric_rules import derivative_metric
from motorlearn.agents.models.network import GAUSSIAN, evaluate, pack, responses
from motorlearn.agents.models.spread import Spread
from motorlearn.scripts.benchmarks.regression_problems import (
    friedman,
    inverse_dynamics,
    normalised_error,
    rosenbrock,
)


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def wave(X):
    return np.sin(3 * X[:, 0]) + 0.5 * X[:, 1] ** 2


def test_the_inline_exponential_is_exact_to_rounding():
    r = np.linspace(0, 8.9, 20001)[:, None]
    assert_allclose(
        responses(GAUSSIAN, np.eye(1), r[:1], r)[0], np.exp(-(r[:, 0] ** 2)), rtol=1e-15
    )


def test_the_likelihoods_gradient_matches_finite_differences(rng):
    evidence = Evidence(rng.normal(size=(30, 3)), rng.normal(size=30), 1 + rng.random(30), 2, True)
    point = evidence.starts()[0] + 0.3 * rng.normal(size=len(evidence.centre))
    steps = 1e-5 * np.eye(len(point))
    expected = [(evidence(point + step)[0] - evidence(point - step)[0]) / 2e-5 for step in steps]
    assert_allclose(evidence(point)[1]()[0], expected, atol=1e-5)
    assert_allclose(evidence.pack(evidence.unpack(point)), point)


def test_a_fit_with_every_centre_is_a_gaussian_process(rng):
    Z, Q, weights = rng.normal(size=(25, 2)), rng.normal(size=(10, 2)), 1 + rng.random(25)
    given = Hyperparameters(np.diag([2.0, 1.0]), 3.0, 1e-3, np.full(2, 0.5))
    fit = fit_given(Z, wave(Z), weights, given, 1)
    kernel = 3.0 * gp.RBF(np.array([0.5, 1.0]) / np.sqrt(2)) + 0.5 * gp.DotProduct(1e3)
    peer = GaussianProcessRegressor(kernel, alpha=1e-3 / weights, optimizer=None).fit(Z, wave(Z))
    mean, deviation = peer.predict(Q, return_std=True)
    assert_allclose(evaluate(pack([fit.network()]).parameters, Q, 1)[:, 0], mean, atol=1e-5)
    assert_allclose(fit.deviation(Q) / np.sqrt(fit.scale()), deviation, atol=1e-5)


def test_centres_are_chosen_until_the_rest_are_explained(rng):
    points = np.repeat(rng.normal(size=(40, 2)), 2, axis=0)
    covariance = np.exp(-cdist(points, points, "sqeuclidean") / 8)
    chosen, factor = choose_centres(covariance, tolerance=1e-4)
    explained = (np.linalg.solve(factor, covariance[chosen]) ** 2).sum(axis=0)
    assert len(set(chosen // 2)) == len(chosen) < 40
    assert 1e-6 < (1 - explained).max() <= 1e-4
    assert_array_equal(choose_centres(covariance, most=5)[0], chosen[:5])


def test_inverse_dynamics_of_table_2_3(rng):
    model = HyperBF().fit(*inverse_dynamics(rng, 1000))
    Q, torques = inverse_dynamics(rng, 1000)
    assert normalised_error(model.predict(Q), torques) < 5e-5
    irrelevant = [[1, 0, 0, 0, 0, 0], [1, 0, 0, 1, 0, 0]]
    assert_array_equal(model.relevance_ < 1e-4, irrelevant)


def test_rosenbrock_of_table_2_1(rng):
    for _ in range(5):
        Q, y = rosenbrock(rng, 40)
        assert normalised_error(HyperBF().fit(*rosenbrock(rng, 40)).predict(Q), y) < 0.045


def test_noise_and_relevant_inputs_are_found_despite_repeated_rows(rng):
    X, y = friedman(rng, 300, 12)
    y = y + rng.normal(size=300)
    model = HyperBF().fit(X, y)
    assert model.noise_ == pytest.approx(1.0, rel=0.15)
    assert_array_equal(model.relevance_ > 0.1, np.arange(12) < 5)
    assert len(model.centers_) < 200
    twice = HyperBF().fit(np.vstack([X, X]), np.append(y, y))
    assert twice.noise_ == pytest.approx(1.0, rel=0.15)


def test_noise_is_that_of_a_row_of_weight_one(rng):
    X, weights = rng.uniform(-1, 1, (300, 2)), rng.choice([25.0, 2500.0], 300)
    model = HyperBF().fit(X, wave(X) + 2 * rng.normal(size=300) / np.sqrt(weights), weights)
    assert model.noise_ == pytest.approx(2.0, rel=0.15)


@pytest.mark.parametrize("inputs", [1, 3, 8, 15])
def test_a_linear_target_is_recovered_from_three_spare_rows(rng, inputs):
    X, slopes = rng.normal(size=(inputs + 3, inputs)), rng.normal(size=inputs)
    far = 100 * rng.normal(size=(10, inputs))
    assert_allclose(HyperBF().fit(X, X @ slopes + 2).predict(far), far @ slopes + 2, atol=1e-4)


def test_a_quadratic_tail_extrapolates(rng):
    X, far = rng.normal(size=(20, 3)), 30 * rng.normal(size=(10, 3))
    model = HyperBF(degree=2).fit(X, X[:, 0] * X[:, 1] - X[:, 2])
    assert_allclose(model.predict(far), far[:, 0] * far[:, 1] - far[:, 2], atol=1e-3)


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_very_few_rows_are_interpolated_and_doubted_elsewhere(rng, rows):
    X, y = rng.normal(size=(rows, 5)), rng.normal(size=rows)
    model = HyperBF().fit(X, y)
    assert_allclose(model.predict(X), y, atol=1e-3)
    assert (model.uncertainty(X + 3) > 0.3 * y.std()).all()


@pytest.mark.parametrize("slope", [0, 0.01])
def test_one_far_row_does_not_hide_an_input(rng, slope):
    X, Q = rng.uniform(-1, 1, (100, 2)), rng.uniform(-0.9, 0.9, (50, 2))
    X[0, 0] = 1e4
    model = HyperBF().fit(X, wave(X) + slope * X[:, 0])
    assert_allclose(model.predict(Q), wave(Q) + slope * Q[:, 0], atol=0.01)


@pytest.mark.parametrize("count", [2, 10])
def test_the_gaps_between_tight_clusters_do_not_hide_what_is_in_them(rng, count):
    places, cluster = rng.uniform(-500, 500, (count, 2)), rng.integers(count, size=350)
    offsets = rng.uniform(-1, 1, (350, 2))
    X, y = places[cluster] + offsets, wave(offsets + cluster[:, None])
    model = HyperBF().fit(X[:300], y[:300])
    assert np.std(model.predict(X[300:]) - y[300:]) < 0.02 * y.std()


def test_a_few_outliers_are_taken_for_noise_unless_they_are_set_aside():
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X, Q = rng.uniform(-1, 1, (150, 3)), rng.uniform(-1, 1, (200, 3))
        y = wave(X) + 0.05 * rng.normal(size=150) + 6 * (np.arange(150) < 2)
        assert HyperBF().fit(X, y).noise_ == pytest.approx(0.05, rel=0.3)
        model = HyperBF(robust=False).fit(X, y)
        assert model.noise_ > 0.5
        assert np.std(model.predict(Q) - wave(Q)) < 0.5 * wave(Q).std()


def modulated(X):
    return 2.4 * X[0] * np.sin(3.5 * X[1]) + 0.8 * X[2] * X[3] * np.cos(3.5 * X[1])


@pytest.mark.parametrize(
    ("function", "rows", "inputs", "seeds", "most"),
    [
        (modulated, 1000, 32, 3, 0.046),
        (lambda X: 2 * np.sin(3 * X[0]) + 1.5 * X[1] * X[2] * X[3], 400, 16, 5, 0.055),
        (lambda X: np.sin(4 * X[5]) * np.sin(4 * X[9]), 400, 16, 5, 0.055),
    ],
    ids=["modulated pair", "triple", "pair of waves"],
)
def test_inputs_that_matter_only_together_are_found(function, rows, inputs, seeds, most):
    for rng in map(np.random.default_rng, range(seeds)):
        X, Q = rng.uniform(-1, 1, (2, rows, inputs))
        model = HyperBF().fit(X, function(X.T) + 0.2 * rng.normal(size=rows))
        assert np.mean((model.predict(Q) - function(Q.T)) ** 2) + 0.2**2 < most


def test_large_batches_take_one_product_for_their_uncertainty(rng):
    X, y = friedman(rng, 200, 6)
    [fit] = HyperBF().fit(X, y + rng.normal(size=200))._posteriors
    Z = 2 * rng.normal(size=(50, 6))
    assert_allclose(Spread.of(fit).deviation(Z), fit.deviation(Z), rtol=1e-8)


def test_a_fast_wave_is_not_taken_for_noise(rng):
    X, Q = rng.random((80, 1)), rng.uniform(0.1, 0.9, (50, 1))
    model = HyperBF().fit(X, np.sin(50 * X[:, 0]))
    assert_allclose(model.predict(Q), np.sin(50 * Q[:, 0]), atol=0.02)


@pytest.mark.parametrize("method", ["likelihood", "derivative_root", "levenberg_marquardt"])
def test_a_full_metric_finds_an_oblique_ridge(rng, method):
    X, Q = rng.uniform(-1, 1, (80, 3)), rng.uniform(-1, 1, (200, 3))
    direction = np.array([2.0, -2.0, 1.0])
    y, truth = np.sin(X @ direction), np.sin(Q @ direction)
    full, diagonal = (HyperBF(metric=m, method=method).fit(X, y) for m in ("full", "diagonal"))
    assert np.std(full.predict(Q) - truth) < np.std(diagonal.predict(Q) - truth) / 3
    assert abs(np.linalg.svd(full.metric_)[2][0] @ direction) / 3 > 0.99


@pytest.mark.parametrize("method", ["likelihood", "levenberg_marquardt"])
def test_moving_centres_find_two_bumps(rng, method):
    X, bumps = rng.uniform(-2, 2, (150, 2)), np.array([[-0.8, 0.3], [0.9, -0.4]])
    y = np.exp(-cdist(X, bumps, "sqeuclidean")) @ [1.0, -2.0]
    model = HyperBF([[-0.5, 0], [0.5, 0]], method=method, move_centers=True, degree=0).fit(X, y)
    found = model.centers_[np.argsort(model.centers_[:, 0])]
    assert_allclose(found, bumps, atol=0.02)


def test_the_derivative_rule_follows_equation_2_12():
    gradients, deviations = np.array([[3.0, 4.0], [-3.0, 4.0]]), np.array([1.0, 2.0])
    spread = np.sqrt(2) * deviations
    squared = np.array([9, 16]) / np.hypot(9, 16)
    assert_allclose(derivative_metric(gradients, deviations, k=2), np.diag(2 * squared / spread))
    assert_allclose(
        derivative_metric(gradients, deviations, root=True), np.diag([0.6, 0.8] / spread)
    )


def test_a_fixed_metric_is_in_the_inputs_units(rng):
    X = rng.normal(size=(30, 2)) * [1, 50]
    model = HyperBF(10, method="fixed", initial_metric=[0.7, 0.01]).fit(X, wave(X))
    assert_allclose(model.metric_, np.diag([0.7, 0.01]))
    assert cdist(model.centers_, X).min(axis=1).max() < 1e-12
    assert len(model.centers_) == 10


@pytest.mark.parametrize("method", ["likelihood", "derivative_root"])
def test_partial_fit_keeps_the_metric_and_covers_new_ground(rng, method):
    X, more = rng.uniform(-1, 1, (100, 2)), rng.uniform([1, -1], [3, 1], (95, 2))
    model = HyperBF(method=method).fit(X, wave(X))
    metric, Q = model.metric_, rng.uniform([1, -0.8], [2.8, 0.8], (50, 2))
    before = np.abs(model.predict(Q) - wave(Q)).max()
    for rows in np.split(more, 19):
        model.partial_fit(rows, wave(rows))
    assert_array_equal(model.metric_, metric)
    assert np.abs(model.predict(Q) - wave(Q)).max() < min(before / 30, 0.02)


def test_partial_fit_on_given_centres_is_exact(rng):
    X = rng.uniform(-1, 1, (90, 2))
    y, centres = wave(X) + 0.1 * rng.normal(size=90), rng.uniform(-1, 1, (15, 2))
    at_once = HyperBF(centres).fit(X[:50], y[:50]).partial_fit(X[50:], y[50:])
    singly = HyperBF(centres).fit(X[:50], y[:50])
    for row in range(89, 49, -1):
        singly.partial_fit(X[row : row + 1], y[row : row + 1])
    assert_allclose(singly.predict(X), at_once.predict(X), atol=1e-9)
    assert_allclose(singly.uncertainty(X), at_once.uncertainty(X), atol=1e-9)


def test_rows_too_near_under_the_metric_are_skipped():
    X = np.array([[0.0, 0.0], [1.0, 1.0], [2.0, 0.0], [3.0, 1.0]])
    model = HyperBF(method="fixed", initial_metric=[1, 0.001], min_distance=0.1).fit(X, wave(X))
    new = np.array([[0.05, 0.0], [1.0, 9.0], [0.5, 0.0], [0.55, 0.0], [0.62, 0.0]])
    assert model.partial_fit(new, wave(new)).n_samples_ == 6


def test_a_warm_start_is_as_accurate_in_fewer_steps(rng, monkeypatch):
    X, Y = inverse_dynamics(rng, 165)
    Q, torques = inverse_dynamics(rng, 300)
    warm = HyperBF(warm_start=True)
    for rows in (3, 10, 40, 150):
        warm.fit(X[:rows], Y[:rows])
    calls, original = [], Evidence.__call__
    monkeypatch.setattr(Evidence, "__call__", lambda *given: calls.append(1) or original(*given))
    warm_error = normalised_error(warm.fit(X, Y).predict(Q), torques)
    warm_calls = len(calls)
    assert warm_error < 2 * normalised_error(HyperBF().fit(X, Y).predict(Q), torques)
    assert 5 * warm_calls < len(calls) - warm_calls
    assert warm.fit(X[:, :3], Y[:, 0]).predict(Q[:, :3]).shape == (300,)


def test_many_rows_all_count_and_rare_ones_get_centres(rng):
    X = np.vstack([rng.uniform(-1, 1, (6000, 2)), [[4.0, 0.0]]])
    model = HyperBF(search_rows=200).fit(X, wave(X) + 0.05 * rng.normal(size=6001))
    assert np.std(model.predict(X) - wave(X)) < 0.005
    assert model.predict(X[-1:]) == pytest.approx(wave(X[-1:]), abs=0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "likelyhood"}, "Did you mean 'likelihood'"),
        ({"metric": "ful"}, "Did you mean 'full'"),
        ({"centers": 0}, "centers must"),
        ({"centers": 10**6}, "centers must"),
        ({"width": 1.0}, "sets the width"),
        ({"initial_metric": [1.0]}, "initial_metric must"),
        ({"min_distance": -1}, "min_distance must"),
        ({"centers": 2000, "move_centers": True}, "can move"),
        ({"move_centers": "false"}, "move_centers must"),
        ({"warm_start": "no"}, "warm_start must"),
        ({"max_iter": 10**9}, "max_iter must"),
        ({"search_rows": 10**6}, "search_rows must"),
    ],
)
def test_bad_settings_are_named(rng, options, message):
    with pytest.raises(ValueError, match=message):
        HyperBF(**options).fit(*rosenbrock(rng, 10))


@pytest.mark.parametrize(
    ("options", "inputs", "message"),
    [
        ({"metric": "full"}, 65, "at most 64 inputs"),
        ({"method": "levenberg_marquardt"}, 65, "at most 64 inputs"),
        ({"move_centers": True}, 65, "at most 64 inputs"),
        ({"degree": 2}, 100, "limit is 5,000"),
    ],
)
def test_settings_that_grow_with_pairs_of_inputs_are_limited(rng, options, inputs, message):
    with pytest.raises(ValueError, match=message):
        HyperBF(**options).fit(*friedman(rng, 10, inputs))
