"""Values that are wild now and then must cost no more than failed evaluations."""

import numpy as np
import pytest

from motorlearn import Optimizer, minimize

BOX = [(-2, 2)] * 2


def bowl(x):
    return (x[0] - 0.3) ** 2 + 2 * (x[1] - 0.3) ** 2


def glitchy(wild, seed, noise=0.0):
    rng = np.random.default_rng([seed, 1])
    return lambda x: wild(bowl(x)) if rng.random() < 0.1 else bowl(x) + noise * rng.normal()


def test_an_error_code_on_a_tenth_of_the_calls_is_as_good_as_nan():
    for seed in range(20):
        result = minimize(glitchy(lambda _: 1000.0, seed), BOX, 60, seed=seed, target=1e-4)
        assert bowl(result.x) <= 1e-4 and not result.noisy
        assert (result.funs[result.glitches] == 1000).all()


@pytest.mark.parametrize(
    "wild", [lambda _: -1000.0, lambda value: value + 50], ids=["low", "added"]
)
def test_other_wild_values_are_neither_followed_nor_returned(wild):
    for seed in range(3):
        result = minimize(glitchy(wild, seed), BOX, 45, seed=seed)
        assert result.fun == bowl(result.x) < 1e-4


def test_glitches_are_told_from_noise():
    result = minimize(glitchy(lambda _: 1000.0, 0, noise=0.05), BOX, 60, seed=0)
    assert result.noisy and bowl(result.x) < 0.02
    assert result.glitches.any() and (result.funs[result.glitches] == 1000).all()


def told_a_spike(value, **options):
    optimizer = Optimizer(BOX, seed=0, **options)
    for x in np.random.default_rng(0).uniform(-2, 2, (12, 2)):
        optimizer.tell(x, bowl(x))
    optimizer.tell([1.0, 1.0], value)
    return optimizer


@pytest.mark.parametrize(("again", "real"), [(-1e4, True), (bowl([1, 1]), False)])
def test_a_repeat_decides_whether_a_well_is_real(again, real, tmp_path):
    told_a_spike(-1e4).save(tmp_path / "search.npz")
    optimizer = Optimizer.load(tmp_path / "search.npz")
    assert optimizer.ask().tolist() == [1, 1]
    optimizer.tell([1.0, 1.0], again)
    optimizer.save(tmp_path / "search.npz")
    result = Optimizer.load(tmp_path / "search.npz").result()
    assert (result.fun == -1e4) == real != result.glitches.any()
    assert not result.noisy


def test_a_function_that_is_said_to_be_exact_is_not_repeated():
    assert told_a_spike(1e4, noisy=False).ask().tolist() != [1, 1]


def test_a_glitch_does_not_count_as_reaching_the_target():
    calls = iter(range(100))
    result = minimize(lambda x: -1e3 if next(calls) == 6 else bowl(x), BOX, 60, seed=0, target=1e-6)
    assert 0 <= result.fun <= 1e-6
