"""The local model, against finite differences and a plain Gaussian process."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime

from motorlearn.agents.search.surrogate import MISFIT_POWER, SHAPE, Surrogate
from motorlearn.agents.search.warps import WARPS


def fitted(count=25, noise=0.05):
    rng = np.random.default_rng(0)
    offsets = np.vstack([np.zeros(3), rng.uniform(-0.5, 0.5, (count, 3))])
    values = np.sin(4 * offsets[:, 0]) + offsets[:, 1] * offsets[:, 2]
    values += noise * rng.normal(size=count + 1)
    return Surrogate(offsets, values, None, noisy=True), values


def test_it_predicts_like_a_gaussian_process_with_a_vague_constant():
    model, values = fitted()
    widths, (linear, quadratic, squares, noise, misfit) = np.split(np.exp(model.settings), [3])

    def kernel(a, b):
        distances = (((a[:, None] - b) / widths) ** 2).sum(2)
        tail = linear * a @ b.T + quadratic * (a @ b.T) ** 2 + squares * a**2 @ b.T**2
        return (1 + distances / (2 * SHAPE)) ** -SHAPE + tail + 1e6

    X, queries = model.offsets, np.array([[0, 0, 0], [0.2, -0.1, 0.3], [-0.4, 0.4, 0.1]])
    K = kernel(X, X) + np.diag(
        noise + misfit * (2 * np.linalg.norm(X, axis=1)) ** (2 * MISFIT_POWER)
    )
    gain = np.linalg.solve(K, kernel(X, queries)).T
    means, C = gain @ values, kernel(queries, queries) - gain @ kernel(X, queries)
    variances = (C.diagonal() + C[0, 0] - 2 * C[0]) * model.noise**2 / noise

    mean, deviation = model.predict(queries[1:])
    assert mean == pytest.approx(means[1:] - means[0], abs=1e-5)
    assert deviation == pytest.approx(np.sqrt(variances[1:]), rel=1e-3)
    assert values[0] + model.level == pytest.approx(means[0], abs=1e-5)


def test_derivatives_match_finite_differences():
    model, _ = fitted()
    x = np.array([0.1, -0.2, 0.05])
    _, gradient, hessian = model.expand(x)
    slopes = approx_fprime(x, lambda x: model.predict(x[None])[0][0], 1e-6)
    assert gradient == pytest.approx(slopes, abs=1e-4)
    assert hessian == pytest.approx(approx_fprime(x, lambda x: model.expand(x)[1], 1e-6), abs=1e-3)

    trial = model.settings + 0.3
    slopes = approx_fprime(trial, lambda settings: model._solve(settings).loss, 1e-6)
    assert model._derivatives(model._solve(trial))[0] == pytest.approx(slopes, abs=1e-3)


def test_it_learns_the_noise():
    assert fitted(count=150, noise=0.1)[0].noise == pytest.approx(0.1, rel=0.2)


@pytest.mark.parametrize("name", WARPS)
@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.lists(st.integers(-1000, 1000), min_size=3, max_size=30, unique=True))
def test_warps_keep_the_order_and_can_be_undone(name, numbers):
    values = np.sort(numbers).astype(float)
    warp = WARPS[name][0](values)
    assert (np.diff(warp.values) > 0).all()
    assert [warp.restore(z) for z in warp.values] == pytest.approx(values, abs=1e-6)
    inverse_slopes = [(warp.restore(z + 1e-6) - warp.restore(z - 1e-6)) / 2e-6 for z in warp.values]
    assert inverse_slopes * warp.slopes == pytest.approx(np.ptp(values), rel=1e-4)
