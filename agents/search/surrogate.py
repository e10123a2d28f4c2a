"""A model of a function around its best point, accurate enough there to find a minimum.

It is a HyperBF network with a unit on every point and a quadratic tail, tuned like the regressor by
its marginal likelihood. It has its own covariance for two reasons. It models differences from the
centre, so that rounding errors and jitter shrink with the distance, as a converging search needs.
And far points may miss by a learned amount, which is the purpose of the weights in thesis eq. 3.2.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri, dpotrs, dtrtrs

from motorlearn.agents.models.newton import Slopes, descend
from motorlearn.arrays import Array

# The settings are logarithms: a width for each input, then the variances of these terms, relative
# to that of the radial units.
TERMS = LINEAR, QUADRATIC, SQUARES, NOISE, MISFIT = range(5)
TERM_MEANS = np.array([0.0, 0.0, 0.0, -30.0, -15.0])
TERM_SPREADS = np.array([3.0, 5.0, 3.0, 10.0, 4.0])
NOISY_MEAN = -6.0
WIDTH_MEAN, WIDTH_SPREAD, SHARED_WIDTH_SPREAD = -0.5, 1.0, 1.0

SHAPE = 3.0  # Each unit is a mixture of Gaussians of several widths; infinity would make it one.
MISFIT_POWER = 4  # A far point may miss in proportion to this power of its distance.
JITTER = 1e-13
STEPS, TOLERANCE = 6, 0.03


def _unit(half_square: Array) -> tuple[Array, Array]:
    """A rational quadratic unit less 1, and its slope, at half the squared distance."""
    drop = np.expm1(-SHAPE * np.log1p(half_square / SHAPE))
    return drop, -(1 + drop) / (1 + half_square / SHAPE)


def _half_squares(first: Array, second: Array) -> Array:
    lengths = (first * first).sum(1)[:, None] + (second * second).sum(1)
    halves: Array = np.maximum(lengths / 2 - first @ second.T, 0)
    return halves


def _tail(first: Array, second: Array) -> list[Array]:
    """The covariances of the LINEAR, QUADRATIC and SQUARES terms."""
    products = first @ second.T
    return [products, products * products, (first * first) @ (second * second).T]


class _Fit(NamedTuple):
    loss: float  # minus the log posterior of the settings
    settings: Array
    factor: Array  # Cholesky's, of the covariance of the differences
    weights: Array
    amplitude: float  # the variance of the radial units
    drops: Array  # `_unit` between all pairs of points
    slopes: Array


class Surrogate:
    """Fit ``values`` at ``offsets`` from a centre, which is the first row.

    Args:
        offsets: (points, inputs), in widths of the box.
        values: (points,), of order 1 and not all equal.
        settings: Those of an earlier fit, to start from.
        noisy: Whether the values are known to be noisy.
    """

    def __init__(self, offsets: Array, values: Array, settings: Array | None, noisy: bool) -> None:
        self.offsets, self.rises = offsets, values[1:] - values[0]
        others, self.inputs = offsets[1:], offsets.shape[1]
        noise = np.eye(len(others)) + 1  # Every difference shares the centre's noise.
        misfit = np.diag((4 * (others * others).sum(1)) ** MISFIT_POWER)
        self._terms = np.array([*_tail(others, others), noise, misfit])

        self._prior = np.concatenate([np.full(self.inputs, WIDTH_MEAN), TERM_MEANS])
        if noisy:
            self._prior[self.inputs + NOISE] = NOISY_MEAN
        spread = np.diag(np.concatenate([np.full(self.inputs, WIDTH_SPREAD), TERM_SPREADS]) ** 2)
        spread[: self.inputs, : self.inputs] += SHARED_WIDTH_SPREAD**2
        self._precision = np.linalg.inv(spread)

        self._fit = self._tune(settings)
        self.settings, self.loss = self._fit.settings, self._fit.loss
        self._widths, self._variances = np.split(np.exp(self.settings), [self.inputs])

    @property
    def noise(self) -> float:
        """The standard deviation of one evaluation."""
        return math.sqrt(self._fit.amplitude * self._variances[NOISE])

    @property
    def level(self) -> float:
        """The fitted value at the centre less the observed one."""
        return float(self._variances[NOISE] * self._fit.weights.sum())

    def predict(self, offsets: Array) -> tuple[Array, Array]:
        """The mean and standard deviation of the function there less the function at the centre."""
        fit, tail = self._fit, self._variances[:NOISE]
        drops, _ = _unit(_half_squares(offsets / self._widths, self.offsets / self._widths))
        covariance = drops[:, 1:] - drops[:, :1] - fit.drops[0, 1:]
        for variance, term in zip(tail, _tail(offsets, self.offsets[1:]), strict=True):
            covariance += variance * term
        squares = offsets * offsets
        length = squares.sum(1)
        prior = tail @ [length, length * length, (squares * squares).sum(1)] - 2 * drops[:, 0]
        explained = (dtrtrs(fit.factor, covariance.T, lower=1)[0] ** 2).sum(0)
        left = np.maximum(prior - explained, 1e-16 * prior + 1e-200)
        return covariance @ fit.weights, np.sqrt(fit.amplitude * left)

    def expand(self, offset: Array) -> tuple[float, Array, Array]:
        """The mean at one point, up to a constant, with its gradient and Hessian."""
        weights, others, variances = self._fit.weights, self.offsets[1:], self._variances
        tail_slope = variances[LINEAR] * weights @ others
        moments = 2 * (others.T * weights) @ others
        tail = variances[QUADRATIC] * moments + variances[SQUARES] * np.diag(moments.diagonal())

        heights, metric = _with_centre(weights), self._widths**-2
        pulls = (offset - self.offsets) * metric
        half_squares = (pulls * (offset - self.offsets)).sum(1) / 2
        drops, slopes = _unit(half_squares)
        bends = -slopes * (SHAPE + 1) / (SHAPE + half_squares)
        return (
            float(heights @ drops + (tail_slope + tail @ offset / 2) @ offset),
            (heights * slopes) @ pulls + tail_slope + tail @ offset,
            (pulls.T * (heights * bends)) @ pulls + np.diag(heights @ slopes * metric) + tail,
        )

    def _tune(self, settings: Array | None) -> _Fit:
        """Raise the posterior of the settings, from earlier ones or else from the prior's."""
        fits: list[_Fit] = []

        def objective(trial: Array) -> tuple[float, Slopes | None]:
            fit = self._solve(trial)
            if fit is None:
                return math.inf, None
            fits.append(fit)
            return fit.loss, lambda: self._derivatives(fit)

        if settings is not None:
            descend(objective, [settings], STEPS, TOLERANCE)
        start = self._prior.copy()
        while not fits:  # Enough noise makes any covariance positive definite.
            descend(objective, [start.copy()], 2 * STEPS, TOLERANCE)
            start[self.inputs + NOISE] += 5
        return min(fits, key=lambda fit: fit.loss)

    def _solve(self, settings: Array) -> _Fit | None:
        """The fit with these settings and the likeliest amplitude, unless it is singular."""
        count, scales = len(self.rises), np.exp(settings)
        scaled = self.offsets / scales[: self.inputs]
        drops, slopes = _unit(_half_squares(scaled, scaled))
        covariance = (scales[self.inputs :] @ self._terms.reshape(len(TERMS), -1)).reshape(
            count, -1
        )
        covariance += drops[1:, 1:] - drops[0, 1:] - drops[1:, :1]
        covariance.flat[:: count + 1] *= 1 + JITTER
        factor, singular = dpotrf(covariance, lower=1)
        if singular:
            return None
        weights = dpotrs(factor, self.rises, lower=1)[0]
        amplitude = max(weights @ self.rises / count, 1e-100)
        departure = settings - self._prior
        loss = count * math.log(amplitude) + departure @ self._precision @ departure
        loss = loss / 2 + np.log(factor.diagonal()).sum()
        return _Fit(loss, settings, factor, weights, amplitude, drops, slopes)

    def _derivatives(self, fit: _Fit) -> tuple[Array, Array]:
        """The gradient of the loss, and the average information as its curvature."""
        count, scales = len(self.rises), np.exp(fit.settings)
        scaled, variances = self.offsets / scales[: self.inputs], scales[self.inputs :]

        def by_width(pairs: Array) -> Array:
            """Σⱼ pairs[i, j] ∂unit[i, j]/∂log width, (points, inputs)."""
            pairs = pairs * fit.slopes
            squares = scaled * scaled
            own = squares * pairs.sum(1)[:, None]
            sums: Array = 2 * scaled * (pairs @ scaled) - pairs @ squares - own
            return sums

        # ∂loss = tr((K⁻¹ − wwᵀ/amplitude) ∂K)/2
        inverse = dpotri(fit.factor, lower=1)[0]
        inverse += np.tril(inverse, -1).T
        excess = inverse - np.outer(fit.weights, fit.weights / fit.amplitude)
        by_term = variances * (self._terms.reshape(len(TERMS), -1) @ excess.ravel())
        gradient = np.concatenate([by_width(_with_centre(_with_centre(excess).T)).sum(0), by_term])

        # Each column is ∂K w for one setting.
        moved = by_width(_with_centre(fit.weights))
        moved = np.hstack([moved[1:] - moved[0], (self._terms @ fit.weights).T * variances])
        whitened, along = dtrtrs(fit.factor, moved, lower=1)[0], fit.weights @ moved
        information = whitened.T @ whitened - np.outer(along, along) / (fit.amplitude * count)
        return (
            gradient / 2 + self._precision @ (fit.settings - self._prior),
            information / (2 * fit.amplitude) + self._precision,
        )


def _with_centre(rows: Array) -> Array:
    """Turn weights on differences from the centre into weights on the points themselves."""
    return np.concatenate([-rows.sum(0, keepdims=True), rows])
