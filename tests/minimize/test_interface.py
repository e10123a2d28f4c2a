"""Bounds, bad input, saving and interruptions."""

import subprocess
import sys
import tempfile

import numpy as np
import pytest
from scipy.optimize import Bounds, OptimizeResult

from motorlearn import Optimizer, minimize
from motorlearn.agents.search.functions import rosenbrock

BOX = [(-2, 2), (-1, 3)]


@pytest.fixture(autouse=True)
def rescue_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def never(x):
    pytest.fail("The function was called.")


def test_equal_bounds_are_held_fixed():
    result = minimize(rosenbrock, [(0.7, 0.7), (-1, 3)], 15, seed=0)
    assert isinstance(result, OptimizeResult)
    assert (result.xs[:, 0] == 0.7).all()
    assert result.x[1] == pytest.approx(0.49, abs=1e-5)
    pinned = minimize(rosenbrock, [(1, 1), (2, 2)], 15)
    assert (pinned.nfev, pinned.fun) == (1, 100)


@pytest.mark.parametrize("method", ["thesis", "thesis-value"])
def test_the_thesis_methods_hold_equal_bounds_and_take_integer_ones_as_reals(method):
    xs = minimize(rosenbrock, np.array([(1, 1), (-1, 3)]), 12, method=method, seed=0).xs
    assert (xs[:, 0] == 1).all()
    assert (xs[:, 1] % 1 != 0).sum() > 6


def test_the_default_method_does_not_wait_for_scikit_learn():
    search = "import sys, motorlearn; motorlearn.minimize(sum, [(0, 1)], 8)"
    subprocess.run([sys.executable, "-c", f"{search}; exit('sklearn' in sys.modules)"], check=True)


@pytest.mark.parametrize("bounds", [BOX, np.array(BOX, dtype=np.int8), Bounds([-2, -1], [2, 3])])
def test_any_form_of_bounds_gives_the_same_real_search(bounds):
    expected = minimize(rosenbrock, np.array(BOX, dtype=float), 10, seed=0).xs
    assert np.array_equal(minimize(rosenbrock, bounds, 10, seed=0).xs, expected)
    assert (expected % 1 != 0).any()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"bounds": [(0, 1), (3, 2)]}, "input 1 are reversed"),
        ({"bounds": [(0, np.inf)]}, "finite"),
        ({"bounds": [(np.nan, 1)]}, "finite"),
        ({"bounds": [(0, None)]}, "real numbers"),
        ({"bounds": [(0, 1), (2,)]}, "real numbers"),
        ({"bounds": (0, 1)}, "pairs"),
        ({"bounds": []}, "pairs"),
        ({"bounds": [(0, 1)] * 101}, "1 to 100"),
        ({"budget": 0}, "budget"),
        ({"budget": 10**9}, "budget"),
        ({"method": "thesys"}, "Did you mean 'thesis'"),
        ({"noisy": 0.1}, "noisy"),
        ({"seed": -1}, "seed"),
        ({"target": np.nan}, "target"),
        ({"x0": [0, 5]}, "Input 1 is 5.0, outside"),
        ({"x0": [0]}, "shape"),
    ],
)
def test_bad_arguments_are_refused_before_any_call(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        minimize(never, **{"bounds": BOX, **arguments})


@pytest.mark.parametrize("value", [None, "1.5", 1j, [1, 2]])
def test_a_bad_value_changes_nothing(value):
    optimizer = Optimizer(BOX, seed=0)
    x = optimizer.ask()
    with pytest.raises(ValueError, match="function's value"):
        optimizer.tell(x, value)
    assert optimizer.evaluations == 0
    assert np.array_equal(optimizer.ask(), x)


def test_a_function_may_overwrite_its_argument_and_return_an_array():
    def careless(x):
        value = np.array([rosenbrock(x)])
        x[:] = 0
        return value

    expected = minimize(rosenbrock, BOX, 10, seed=0).xs
    assert np.array_equal(minimize(careless, BOX, 10, seed=0).xs, expected)
    assert not np.array_equal(minimize(rosenbrock, BOX, 10, seed=1).xs, expected)


def test_x0_comes_first_and_the_target_stops_the_search():
    result = minimize(rosenbrock, BOX, x0=[-1, 2], target=1, seed=0)
    assert result.xs[0].tolist() == [-1, 2]
    assert result.funs[-1] <= 1 < result.funs[:-1].min()


@pytest.mark.parametrize(
    ("method", "noise"), [("trust-region", 0), ("trust-region", 1), ("thesis-value", 1)]
)
def test_saving_and_looking_at_every_step_changes_nothing(method, noise, tmp_path):
    errors, path = noise * np.random.default_rng(0).normal(size=50), tmp_path / "search.npz"
    steady, resumed = (Optimizer(BOX, method=method, seed=3) for _ in range(2))
    for error in errors:
        resumed.result()
        resumed.save(path)
        resumed = Optimizer.load(path)
        x = resumed.ask()
        resumed.save(path)
        resumed = Optimizer.load(path)
        assert np.array_equal(steady.ask(), x)
        for optimizer in steady, resumed:
            optimizer.tell(x, rosenbrock(x) + error)
    assert resumed.result().kinds.tolist() == steady.result().kinds.tolist()
    assert resumed.result().estimate == steady.result().estimate


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
def test_a_failure_loses_no_evaluations(failure, tmp_path):
    calls = []

    def fragile(x):
        calls.append(x)
        if len(calls) == 10:
            raise failure
        return rosenbrock(x)

    with pytest.raises(failure) as caught:
        minimize(fragile, BOX, 20, seed=0)
    assert caught.value.optimizer.result().nfev == 9
    (path,) = tmp_path.glob("*/search.npz")
    assert repr(str(path.resolve())) in caught.value.__notes__[0]

    result = minimize(fragile, BOX, 20, seed=0, checkpoint=path)
    assert len(calls) == 21
    assert np.array_equal(result.xs, minimize(rosenbrock, BOX, 20, seed=0).xs)


def test_a_checkpoint_is_current_during_every_call(tmp_path):
    path, seen = tmp_path / "new" / "search.npz", []
    minimize(lambda x: seen.append(Optimizer.load(path).evaluations) or 0, BOX, 4, checkpoint=path)
    assert seen == [0, 1, 2, 3]


def test_a_checkpoint_of_something_else_is_refused_and_kept(tmp_path):
    path = tmp_path / "search.npz"
    minimize(rosenbrock, BOX, 3, checkpoint=path)
    whole = path.read_bytes()
    for content, cause in (whole, "bounds="), (whole[:200], "damaged"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=cause):
            minimize(never, [(0, 1)] * 2, checkpoint=path)
        assert path.read_bytes() == content
