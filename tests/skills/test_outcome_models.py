import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, ndtr
from sklearn.linear_model import LogisticRegression

from motorlearn import ExpectedReward, LogisticHyperBF, SmoothedBins, WeightedSuccess
from motorlearn.agents.search.outcome_logistic import _link, _link_slope
from motorlearn.agents.shot.aim import AimModel, Shots
from motorlearn.agents.storage.archive import read_archive, write_archive
from motorlearn.scripts.benchmarks.skills_problems import example_error, example_trials

SUCCESS = [LogisticHyperBF, WeightedSuccess, lambda: WeightedSuccess("lwr"), SmoothedBins]
ALL = [*SUCCESS, ExpectedReward, lambda: ExpectedReward("lwr")]


@pytest.mark.parametrize(
    ("model", "count", "thesis"),
    [
        (LogisticHyperBF(), 1000, 0.096),
        (LogisticHyperBF(), 5000, 0.053),
        (SmoothedBins(), 5000, 0.193),
    ],
)
def test_example_1_is_learned_better_than_in_the_thesis(model, count, thesis):
    fits = (model.fit(*example_trials(count, seed)) for seed in range(3))
    assert np.median([example_error(fit.predict) for fit in fits]) < thesis


@pytest.mark.parametrize("make", SUCCESS)
def test_success_can_depend_on_a_context(make):
    rng = np.random.default_rng(0)
    X = rng.uniform([-1, 3], [1, 7], (400, 2))
    model = make().fit(X, rng.random(400) < np.exp(-4 * (X[:, 0] - (X[:, 1] - 5) / 3) ** 2))
    matched, crossed = model.predict([[-0.5, 3.5], [0.5, 6.5], [0.7, 3.5], [-0.7, 6.5]]).reshape(
        2, 2
    )
    assert matched.min() > crossed.max() + 0.2


def test_a_linear_logit_agrees_with_logistic_regression():
    rng = np.random.default_rng(1)
    X = rng.uniform(-1, 1, (800, 2))
    y = rng.random(800) < expit(X @ [2.0, -1.0])
    theirs = LogisticRegression(C=100).fit(X, y).predict_proba(X)[:, 1]
    ours = LogisticHyperBF(metric="full").fit(X, y).predict(X)
    assert np.abs(ours - theirs).mean() < 0.03


@pytest.mark.parametrize("straight", [0.0, 0.01, 3.0, 25.0])
def test_the_link_is_a_mean_of_logistic_functions(straight):
    f = np.linspace(-40, 40, 33)
    chances = expit(f[:, None] + straight * np.linspace(-0.9999, 0.9999, 10_000))
    assert _link(f, straight) == pytest.approx(chances.mean(axis=1), abs=1e-6)
    assert _link_slope(f, straight) == pytest.approx((chances - chances**2).mean(axis=1), abs=1e-6)


@pytest.mark.parametrize("make", ALL)
def test_derivatives_units_and_storage(make, tmp_path):
    X, y = example_trials(150, 0)
    model, queries, step = make().fit(X, y), X[:20] * 0.9, np.array([1e-6, 0])
    slopes = (model.predict(queries + step) - model.predict(queries - step)) / 2e-6
    assert model.jacobian(queries)[:, 0] == pytest.approx(slopes, abs=1e-4)
    rescaled = make().fit(X * [1e6, 1] + [0, 1e8], y).predict(queries * [1e6, 1] + [0, 1e8])
    assert rescaled == pytest.approx(model.predict(queries), abs=1e-4)

    write_archive(tmp_path / "model.npz", "model", model.to_data())
    loaded = type(model).from_data(read_archive(tmp_path / "model.npz", "model"))
    assert np.array_equal(loaded.predict(queries), model.predict(queries))
    assert loaded.uncertainty(queries) == pytest.approx(model.uncertainty(queries))
    more, outcomes = example_trials(30, 1)
    whole = make().fit(np.vstack([X, more]), np.append(y, outcomes))
    assert loaded.partial_fit(more, outcomes).predict(queries) == pytest.approx(
        whole.predict(queries)
    )


@pytest.mark.parametrize("make", ALL)
def test_constant_columns_and_outcomes(make):
    X, y = example_trials(80, 0)
    plain = make().fit(X, y).predict(X)
    for column in (np.full(80, 7.0), np.tile([0.3, 0.1 + 0.2], 40)):
        wider = np.column_stack([X, column])
        assert make().fit(wider, y).predict(wider) == pytest.approx(plain, abs=1e-4)
    assert make().fit(X, np.full(80, 0.25)).predict(X) == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("regressor", ["hyperbf", "lwr"])
def test_expected_reward_averages_repeats_in_any_unit(regressor):
    X, y = [[0], [0], [0], [1], [2]], np.array([0.9, 1, 1.1, 2, 3])
    near, far = ExpectedReward(regressor).fit(X, y).predict([[0], [1e9]])
    assert near == pytest.approx(1, abs=0.1) and np.isfinite(far) and far != 0
    assert ExpectedReward(regressor).fit(X, 1e6 * y).predict([[0]]) == pytest.approx(1e6 * near)


@pytest.mark.parametrize(
    "model",
    [LogisticHyperBF(10**6), WeightedSuccess(iterations=10**6), SmoothedBins(10**4)],
    ids=repr,
)
def test_absurd_sizes_are_refused(model):
    with pytest.raises(ValueError, match=r"whole number from|too many"):
        model.fit(*example_trials(20, 0))


def test_too_many_inputs_are_refused():
    with pytest.raises(ValueError, match="at most 32 inputs, not 500"):
        LogisticHyperBF().fit(np.eye(4, 500), [0, 1, 0, 1])


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.booleans()), min_size=1, max_size=10))
def test_few_tied_or_uniform_trials_give_probabilities(trials):
    X, y = np.array([[x, 0.3] for x, _ in trials]), [hit for _, hit in trials]
    queries = [[0.0, 0.3], [1.5, 0.3], [1e9, -5.0]]
    for make in SUCCESS:
        model = make().fit(X, y)
        assert (np.abs(model.predict(queries) - 0.5) <= 0.5).all()
        assert np.isfinite(model.uncertainty(queries)).all()


@pytest.mark.parametrize("make", SUCCESS)
def test_outcomes_that_are_not_successes_are_refused(make):
    with pytest.raises(ValueError, match=r"from 0 \(failure\) to 1 \(success\), not -1"):
        make().fit([[0.0], [1.0]], [1, -1])


def test_a_bin_counts_twice_as_much_as_its_neighbours():
    model = SmoothedBins(4).fit([[0.0], [0.1], [1.5], [2.5], [4.0]], [1, 0, 1, 0, 0])
    assert model.predict([[0.5], [1.5], [2.5], [3.5]]) == pytest.approx([2 / 3, 2.5 / 4, 1 / 4, 0])


def test_expected_reward_learns_the_noise_and_gains_from_it():
    rng = np.random.default_rng(0)
    X, quiet = rng.uniform(0, 1, (300, 1)), np.linspace(0, 0.25, 30)[:, None]
    y = np.sin(9 * X[:, 0]) + (0.03 + X[:, 0] ** 2) * rng.normal(size=300)
    weighted, plain = ExpectedReward().fit(X, y), ExpectedReward(iterations=0).fit(X, y)
    assert weighted.noise([[0.3], [0.9]]) == pytest.approx([0.12, 0.84], rel=0.35)
    errors = [np.abs(m.predict(quiet) - np.sin(9 * quiet[:, 0])).mean() for m in (weighted, plain)]
    assert errors[0] < errors[1]


def test_the_aiming_model_recovers_a_curved_ridge():
    def chance(X):
        error = 8 * (X[:, 1] - 0.2 - X[:, 0] ** 2)
        spread = 0.08 * np.hypot(8, 16 * X[:, 0])
        return ndtr((1 - error) / spread) - ndtr((-1 - error) / spread)

    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (600, 2))
    shots = Shots(X, 1.0 * (rng.random(600) < chance(X)), None)
    model = AimModel.prior(shots, 2, shots.hits.argmax(), rng)
    model.update(shots, rng)
    assert np.abs(model.predict(X) - chance(X)).mean() < 0.03
