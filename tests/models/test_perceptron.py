"""The perceptron, against its formula in double precision."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from motorlearn.agents.models.perceptron import Adam, Perceptron


def formula(sizes, parameters, x):
    *hidden, (weights, bias) = Perceptron(sizes, parameters).layers
    for inner, offset in hidden:
        z = x @ inner + offset
        z = (z - z.mean(1, keepdims=True)) / np.sqrt(z.var(1, keepdims=True) + 1e-5)
        x = z * np.clip(z / 6 + 0.5, 0, 1)
    return x @ weights + bias


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.lists(st.integers(3, 40), min_size=2, max_size=5), st.integers(0, 999))
def test_its_gradients_are_those_of_its_formula(sizes, seed):
    rng = np.random.default_rng(seed)
    network = Perceptron.random(sizes, rng)
    network.parameters += rng.normal(0, 0.3, len(network.parameters)).astype(np.float32)
    x, slope = (rng.standard_normal((7, n), np.float32) for n in (sizes[0], sizes[-1]))
    outputs, tape = network.forward(x)
    by_inputs = network.backward(tape, slope)
    exact = network.parameters.astype(float)
    assert outputs == pytest.approx(formula(sizes, exact, x), abs=1e-4)

    turn, move = 1e-6 * rng.normal(size=len(exact)), 1e-6 * rng.normal(size=x.shape)
    for found, ahead, behind in (
        (network.gradient @ turn, (exact + turn, x), (exact - turn, x)),
        (np.sum(by_inputs * move), (exact, x + move), (exact, x - move)),
    ):
        change = np.sum(slope * (formula(sizes, *ahead) - formula(sizes, *behind))) / 2
        assert found == pytest.approx(change, rel=2e-3, abs=1e-9)


def test_adams_first_step_is_its_rate_and_a_copy_trains_alone():
    original = Adam(Perceptron.random([3, 8, 2], np.random.default_rng(0)))
    adam, x = copy.deepcopy(original), np.ones((1, 3), np.float32)
    network = adam.network
    network.backward(network.forward(x)[1], np.ones((1, 2), np.float32))
    signs = np.sign(network.gradient)
    adam.step(0.01)
    assert network.parameters - original.network.parameters == pytest.approx(
        -0.01 * signs, abs=1e-4
    )
    assert (network(x) < original.network(x)).all()
    assert network.with_outputs(1)(x) == pytest.approx(network(x)[:, :1])
