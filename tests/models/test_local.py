"""Local regression: exactness, derivatives, the learned metric, and the memory."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from motorlearn import LocalRegression
from motorlearn.agents.models.local_kernel import LEAF, search
from motorlearn.agents.models.local_tree import Tree
from motorlearn.agents.models.local_tuning import Validation
from motorlearn.agents.storage.archive import read_archive, write_archive


def cloud(rows, inputs, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (rows, inputs))


def wave(X):
    return np.sin(3 * X[:, 0]) * np.cos(2 * X[:, 1])


def rms(errors):
    return np.sqrt(np.mean(errors**2))


def test_one_neighbour_of_degree_zero_is_the_nearest_row_in_the_given_metric():
    X, queries, metric = cloud(500, 3), cloud(100, 3, 1), np.array([9.0, 1.0, 0.0])
    model = LocalRegression(0, neighbours=1, metric=metric).fit(X, wave(X))
    nearest = ((queries[:, None] - X) ** 2 @ metric).argmin(axis=1)
    np.testing.assert_allclose(model.predict(queries), wave(X)[nearest], atol=1e-12)


@pytest.mark.parametrize("degree", [1, 2])
def test_a_polynomial_of_its_degree_is_reproduced(degree):
    def polynomial(X):
        return 3 + X @ [1, -2, 0.5] + (degree - 1) * (X[:, 0] * X[:, 1] - 2 * X[:, 2] ** 2)

    X, queries = cloud(200, 3), cloud(50, 3, 1)
    model = LocalRegression(degree).fit(X, polynomial(X))
    np.testing.assert_allclose(model.predict(queries), polynomial(queries), atol=1e-4)
    # Beyond the data, a quadratic gives way to the linear trend by degrees.
    np.testing.assert_allclose(model.predict(2 * queries), polynomial(2 * queries), atol=0.05)


def test_higher_degrees_fit_a_smooth_function_better():
    X, queries = cloud(400, 2), cloud(200, 2, 1)
    errors = [
        rms(LocalRegression(degree).fit(X, wave(X)).predict(queries) - wave(queries))
        for degree in range(3)
    ]
    assert errors[0] > 2 * errors[1] > 4 * errors[2]


@pytest.mark.parametrize("degree", [0, 1, 2])
@pytest.mark.parametrize("rows", [4, 150])
def test_derivatives_are_those_of_the_prediction(degree, rows):
    X, queries = cloud(rows, 3) * [1, 1, 50], 1.5 * cloud(8, 3, 1) * [1, 1, 50]
    Y = np.column_stack([wave(X), X[:, 0] * X[:, 2]]) + 0.05 * cloud(rows, 2, 2)
    model = LocalRegression(degree).fit(X, Y)
    differences = [
        model.predict(queries + h) - model.predict(queries - h) for h in 1e-6 * np.eye(3)
    ]
    jacobians = model.jacobian(queries)
    np.testing.assert_allclose(jacobians, np.stack(differences, -1) / 2e-6, rtol=1e-4, atol=1e-5)

    kernel, value, jacobian = model.kernel(), np.empty(2), np.empty((2, 3))
    kernel.function(kernel.parameters, queries[0], value, jacobian)
    np.testing.assert_allclose(value, model.predict(queries)[0])
    np.testing.assert_allclose(jacobian, jacobians[0], atol=1e-12)
    for lost in (np.nan, np.inf):
        kernel.function(kernel.parameters, np.array([0, lost, 0]), value, jacobian)
        assert np.isnan(value).all()


@pytest.mark.parametrize("degree", [0, 1, 2])
def test_the_tuning_gradient_is_that_of_the_loss(degree):
    X = cloud(80, 2)
    fitted = LocalRegression(degree).fit(X, wave(X) + 0.1 * cloud(80, 1, 3)[:, 0])
    model = fitted._model
    validation = Validation(fitted._tree, model, np.zeros(6), learn_metric=True)

    def loss(logs):
        return validation.score(type(model)(degree, model.neighbours, logs, model.trend))[0]

    differences = [(loss(model.logs + h) - loss(model.logs - h)) / 2e-6 for h in 1e-6 * np.eye(6)]
    np.testing.assert_allclose(2 * validation.score(model)[1], differences, atol=1e-6)


def test_the_prediction_has_no_jumps_where_neighbours_change():
    X = cloud(100, 2)
    model = LocalRegression().fit(X, wave(X) + 0.2 * cloud(100, 1, 1)[:, 0])
    line = np.linspace([-1.5, -1], [1.5, 1], 20_001)
    steps = np.abs(np.diff(model.predict(line)))
    assert steps.max() < 1.2 * np.abs(model.jacobian(line) @ (line[1] - line[0])).max()


def test_the_metric_ignores_inputs_that_are_irrelevant_or_linear():
    def target(X):
        return wave(X) + X[:, 2]

    X, queries = cloud(500, 6), cloud(300, 6, 1)
    learned, plain = (LocalRegression(metric=m).fit(X, target(X)) for m in ("learned", "euclidean"))
    assert learned.metric_[2:].max() < 0.05 < learned.metric_[:2].min()
    np.testing.assert_allclose(plain.metric_, 1)
    errors = [rms(model.predict(queries) - target(queries)) for model in (learned, plain)]
    assert errors[0] < errors[1] / 4


def test_noise_is_measured_and_averaged_over_more_neighbours():
    X, queries = cloud(1500, 2), cloud(300, 2, 1)
    model = LocalRegression().fit(X, wave(X) + np.random.default_rng(2).normal(0, 0.3, 1500))
    errors = model.predict(queries) - wave(queries)
    assert model.noise_ == pytest.approx(0.3, rel=0.15)
    assert model.neighbours_ > LocalRegression().fit(X, wave(X)).neighbours_
    assert rms(errors) < 0.1
    assert 0.5 < rms(errors / model.uncertainty(queries)) < 2


def test_slopes_across_a_trajectory_stay_small():
    time = np.linspace(0, 1, 60)
    X = np.column_stack([time, time + 1e-3 * np.sin(9 * time)])
    model = LocalRegression().fit(X, np.sin(4 * time))
    beside = X + np.array([0.05, -0.05])
    assert np.abs(model.predict(beside) - np.sin(4 * time)).max() < 0.5
    assert np.median(model.uncertainty(beside) / model.uncertainty(X)) > 5


@pytest.mark.parametrize("degree", [0, 1, 2])
def test_ties_few_rows_and_far_queries_give_finite_answers(degree):
    corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1.0]])
    queries = np.array([[0.5, 0.5], [0, 0], [1e9, -1e9], [1e300, 1e300]])
    for X in (corners, corners[:1], np.repeat(corners, 40, axis=0)):
        for neighbours in (None, 1, 3, 1000):
            model = LocalRegression(degree, neighbours).fit(X, 5 + X[:, 0])
            answers = model.predict(queries)
            assert np.isfinite(answers).all() and np.isfinite(model.uncertainty(queries)).all()
            assert np.isfinite(model.jacobian(queries)).all()
            assert np.all((answers[:2] > 4.9) & (answers[:2] < 6.1)) and np.all(answers != 0)


@pytest.mark.parametrize("degree", [0, 1, 2])
@pytest.mark.parametrize("order", [1, -1])
def test_tied_rows_all_answer(degree, order):
    y = np.arange(10.0)[::order]
    model = LocalRegression(degree, neighbours=2)
    assert model.fit(np.ones((10, 1)), y).predict([[1.0]]) == pytest.approx(4.5)
    X = np.repeat([[0.0], [1.0], [2.0]], 10, axis=0)
    assert model.fit(X, np.tile(y, 3)).predict([[0], [0.5], [1.2]]) == pytest.approx(4.5)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(1, 3), st.integers(2, 700), st.integers(1, 5), st.integers(0, 99))
def test_the_nearest_neighbour_on_a_grid_is_the_mean_of_all_that_tie(inputs, rows, halves, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(0, 3, (rows, inputs)), rng.random(rows)
    query = rng.integers(0, halves, inputs) / 2
    distances = ((X - query) ** 2).sum(axis=1)
    model = LocalRegression(0, neighbours=1, metric=np.ones(inputs)).fit(X, y)
    assert model.predict([query]) == pytest.approx(y[distances == distances.min()].mean())


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.integers(1, 4), st.integers(1, 120), st.integers(0, 300), st.booleans(), st.integers(0, 9)
)
def test_the_tree_finds_what_brute_force_finds(inputs, first, later, on_grid, seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(first + later, inputs)).cumsum(axis=0)
    records = np.column_stack([points.round() if on_grid else points, np.arange(len(points))])
    metric, held = rng.uniform(0.1, 2, inputs), list(records[:first])
    tree = Tree(records[:first], metric)
    for record in records[first:]:
        slot = len(held) if rng.random() < 0.7 else int(rng.integers(len(held)))
        held[slot : slot + 1] = [record]
        tree.put(slot, record)
    np.testing.assert_array_equal(tree.records(np.arange(tree.size)), held)
    for z in points[rng.integers(len(points), size=10)] + rng.normal(size=(10, inputs)):
        distances = (np.array(held)[:, :-1] - z) ** 2 @ metric
        distance, slot = tree.nearest(z, metric)
        assert distance == pytest.approx(distances.min()) == distances[slot]


def test_rows_added_one_by_one_are_used_without_a_rebuild():
    X, queries = cloud(900, 2), cloud(200, 2, 1)
    model = LocalRegression().fit(X[:5], wave(X[:5]))
    rebuilds = 0
    for row in X[5:, None]:
        tree = model._tree
        rebuilds += model.partial_fit(row, wave(row))._tree is not tree
    whole = LocalRegression().fit(X, wave(X))
    assert rebuilds < 16 and model.n_stored_ == 900
    assert rms(model.predict(queries) - wave(queries)) < 1.5 * rms(
        whole.predict(queries) - wave(queries)
    )


def test_only_novel_rows_are_stored():
    X = cloud(600, 2)
    model = LocalRegression(novelty=0.3).fit(X, wave(X))
    kept = model.memory()[0] / X.std(axis=0)
    apart = np.linalg.norm(kept[:, None] - kept, axis=2) + np.eye(len(kept))
    covered = np.linalg.norm((X / X.std(axis=0))[:, None] - kept, axis=2).min(axis=1)
    assert apart.min() >= 0.3 > covered.max()
    assert model.partial_fit(X[:20], wave(X[:20])).n_stored_ == len(kept) < 150


def test_forgetting_keeps_to_the_capacity():
    spread, huddle = cloud(100, 2), 0.02 * cloud(400, 2, 1)
    X, held = np.vstack([spread, huddle]), {}
    for forget in ("oldest", "random", "crowded"):
        model = LocalRegression(capacity=120, forget=forget)
        for part in np.split(X, 50):
            assert model.partial_fit(part, wave(part)).n_stored_ <= 120
        held[forget], outputs = model.memory()
        np.testing.assert_array_equal(outputs, wave(held[forget]))
    np.testing.assert_array_equal(held["oldest"], X[-120:])
    assert np.isin(spread[:, 0], held["crowded"][:, 0]).sum() > 90
    assert np.isin(spread[:, 0], held["random"][:, 0]).sum() < 20


def test_a_batch_beyond_the_capacity_leaves_its_latest_rows():
    X = cloud(500, 2)
    model = LocalRegression(capacity=100, forget="oldest").fit(X[:300], wave(X[:300]))
    np.testing.assert_array_equal(model.memory()[0], X[200:300])
    np.testing.assert_array_equal(model.partial_fit(X[300:], wave(X[300:])).memory()[0], X[400:])
    assert model.n_seen_ == 500


@pytest.mark.parametrize("count", [1, 2, 7, 200, 400])
def test_neighbours_come_in_order_of_distance_and_then_of_age(count):
    points = (4 * cloud(300, 2)).round()
    tree = Tree(np.column_stack([points, np.arange(300)]), np.ones(2))
    distances, places = np.empty(count), np.empty(count, np.int64)
    found = search(tree.vector, np.ones(2), np.zeros(2), 2, (-1.0, -1.0), distances, places)
    expected = np.argsort((points**2).sum(axis=1), kind="stable")[:count]
    np.testing.assert_array_equal(tree.vector[places[:found] + 2 * LEAF], expected)


def test_copies_and_saved_memories_carry_on_alike(tmp_path):
    X, queries = cloud(400, 3), cloud(50, 3, 1)
    model = LocalRegression(capacity=250).fit(X[:240], wave(X[:240]))
    for row in X[240:270, None]:
        model.partial_fit(row, wave(row))
    write_archive(tmp_path / "local.npz", "model", {"model": model})
    twins = read_archive(tmp_path / "local.npz", "model")["model"], copy.deepcopy(model)
    for part in np.split(X[270:], 13):
        expected = model.partial_fit(part, wave(part)).predict(queries)
        for twin in twins:
            np.testing.assert_array_equal(
                twin.partial_fit(part, wave(part)).predict(queries), expected
            )


def test_a_warm_start_survives_a_change_of_inputs_or_degree():
    model = LocalRegression(warm_start=True)
    for inputs, degree in [(2, 1), (2, 1), (3, 1), (3, 2)]:
        X, queries = cloud(300, inputs), cloud(50, inputs, 1)
        model.set_params(degree=degree).fit(X, wave(X))
        assert rms(model.predict(queries) - wave(queries)) < 0.04


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("degree", 3),
        ("neighbours", 0),
        ("neighbours", 10**6),
        ("warm_start", "no"),
        ("metric", "lerned"),
        ("metric", [1.0]),
        ("metric", [1.0, -1.0]),
        ("novelty", -1),
        ("capacity", 0),
        ("forget", "newest"),
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        LocalRegression(**{name: value}).fit(cloud(5, 2), np.arange(5))


def test_the_local_polynomials_of_a_quadratic_are_its_taylor_series():
    X = np.random.default_rng(0).uniform(-1, 1, (300, 3)) * [1, 0, 10] + [2, 7, 0]
    y = 3 * X[:, 0] ** 2 + X[:, 0] * X[:, 2] - X[:, 2]
    values, slopes, hessians = LocalRegression(degree=2).fit(X, y).polynomials([[2.1, 7, 1]])
    np.testing.assert_allclose(values, [14.33], atol=0.01)
    np.testing.assert_allclose(slopes, [[13.6, 0, 1.1]], atol=0.02)
    np.testing.assert_allclose(hessians, [[[6, 0, 1], [0, 0, 0], [1, 0, 0]]], atol=0.1)


def test_refit_replaces_the_rows_and_keeps_the_tuning():
    X = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    model = LocalRegression().refit(X, np.sin(3 * X[:, 0]))
    metric = model.metric_
    assert metric[1] < 0.1
    model.refit(X[:150], np.sin(3 * X[:150, 0]) + X[:150, 1])
    np.testing.assert_array_equal(model.metric_, metric)
    assert model.n_stored_ == 150 and model.predict([[0, 0.5]]) == pytest.approx(0.5, abs=0.02)
