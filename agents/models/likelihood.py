"""The metric, noise and priors of a Gaussian network, from the marginal likelihood.

The covariance is s·exp(−‖W(z − z′)‖²) + Σ aₖ pₖ(z) pₖ(z′) + noise / weight, where pₖ are the
monomials. The constant term and the overall scale are integrated out (restricted likelihood). The
search takes Newton steps with the average-information matrix (Gilmour, Thompson and Cullis, 1995),
which costs little more than the gradient and needs far fewer steps than a quasi-Newton method.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from motorlearn.agents.models.features import monomial_factors, monomials
from motorlearn.agents.models.network import GAUSSIAN, responses
from motorlearn.agents.models.newton import Slopes, descend
from motorlearn.arrays import Array

# The least noise, as a share of the prior variance: below it rounding swamps the likelihood.
JITTER = 1e-12
# Where fresh searches start: the change from the prior's log W², and the log of the noise. From
# wide Gaussians alone, a function that wiggles is taken for noise.
_STARTS = ((0.0, -4.0), (2.5, -6.0), (5.0, -6.0))


class Hyperparameters(NamedTuple):
    """All that the likelihood sets, for scaled data. Variances are relative to a common scale."""

    metric: Array  # W, upper triangular
    signal: float  # s
    noise: float
    tail: Array  # the prior variance of each monomial but the constant
    jitter: float = 0.0


class Evidence:
    """The negative log posterior of the hyperparameters, as a function of one vector.

    The vector holds the logarithms of the squared diagonal of W, of s, of the noise, of each linear
    term's variance and of one that the higher terms share. Then, for a full metric, come the
    entries of W above the diagonal, each divided by its row's diagonal entry.
    """

    def __init__(self, Z: Array, target: Array, weights: Array, degree: int, full: bool) -> None:
        self.Z, self.inverse_weights = Z, 1 / weights
        self.sides = np.asfortranarray(np.column_stack([np.ones(len(Z)), target]))
        self.size = size = Z.shape[1]
        self.steps = 0  # taken so far, from all starts
        self._misfits: dict[bytes, tuple[float, Array, float]] = {}
        self.terms = monomials(Z, monomial_factors(size, degree))[:, 1:]
        self.powers = (self.terms**2).mean(axis=0)
        self.group = np.minimum(np.arange(self.terms.shape[1]), size)
        groups = min(self.terms.shape[1], size + 1)
        self.members = np.eye(groups)[self.group]
        self.tail = slice(size + 2, size + 2 + groups)
        self.above = np.nonzero(np.triu(np.full((size, size), full), 1))

        # Each prior is quadratic near its centre and linear far off, so data can always overrule
        # it. Those of s and the noise are so gentle that two spare rows prove a target linear.
        varying = max(int(Z.any(axis=0).sum()), 1)
        counts = [size, 1, 1, groups, len(self.above[0])]
        self.centre = np.repeat([np.log(0.25 / varying), 0, -12, -np.log(varying), 0], counts)
        self.slope = np.repeat([0.5, 0.25, 0.15, 0.25, 1.0], counts)
        self.bend = np.repeat([2.0, 2.0, 2.0, 2.0, 0.5], counts)
        # Few rows cannot show that an input is idle, but many can, so the pull up on it fades.
        self.tilt = self.slope * np.repeat([1, 0, 0, 1, 0], counts) * len(Z) / (len(Z) + 100)

    def unpack(self, vector: Array) -> Hyperparameters:
        """The hyperparameters that a vector stands for."""
        size, variances = self.size, np.exp(vector[: self.tail.stop])
        metric = np.eye(size)
        metric[self.above] = vector[self.tail.stop :]
        metric *= np.sqrt(variances[:size, None])
        signal, noise, tail = variances[size], variances[size + 1], variances[self.tail][self.group]
        jitter = float(JITTER * (signal + tail @ self.powers))
        return Hyperparameters(metric, float(signal), float(noise), tail, jitter)

    def pack(self, given: Hyperparameters) -> Array:
        """The inverse of ``unpack``. A zero on the metric's diagonal takes the prior's value."""
        vector, diagonal = self.centre.copy(), given.metric.diagonal()
        known = np.flatnonzero(diagonal)
        vector[known] = 2 * np.log(np.abs(diagonal[known]))
        variances = [given.signal, given.noise, *given.tail[: self.members.shape[1]]]
        vector[self.size : self.size + len(variances)] = np.log(variances)
        rows = np.where(diagonal == 0, 1.0, diagonal)[self.above[0]]
        vector[self.tail.stop :] = given.metric[self.above] / rows
        return vector

    def starts(self) -> list[Array]:
        """Noisy starts of several widths, whose slopes are a safe guide."""
        vectors = []
        for narrowing, noise in _STARTS if len(self.Z) > 5 else _STARTS[:1]:
            vector = self.centre.copy()
            vector[: self.size] += narrowing * self.Z.any(axis=0)
            vector[self.size + 1] = noise
            vectors.append(vector)
        if not (tenth := len(self.Z) // 10):
            return vectors
        # A few far rows can squeeze the rest of a column into a range that needs its own start.
        # So can the gaps between tight clusters. Both spreads are about 1 for an even column.
        ordered, lag = np.sort(self.Z, axis=0), 1 + tenth // 10
        middle = (ordered[-1 - tenth] - ordered[tenth]) / 2.5
        filled = np.median(ordered[lag:] - ordered[:-lag], axis=0) * len(ordered) / lag / 3
        for spread, most, base in (middle, 0.2, 1), (filled, np.minimum(middle, 1) / 10, 2):
            if (squeezed := np.flatnonzero((spread > 1e-9) & (spread < most))).size:
                vectors.append(vectors[base].copy())
                vectors[-1][squeezed] -= 2 * np.log(spread[squeezed])
        return vectors

    def explore(self, steps: int) -> Array:
        """The best of the optima from each start, and from one for an exact polynomial."""
        first, *others = self.starts()
        polynomial = self.centre.copy()
        polynomial[self.size : self.size + 2] = -28.0
        found = [self.refine([first, polynomial] if self.terms.size else [first], steps)]
        found += [self.refine([start], steps) for start in others]
        return self._choose(found)

    def _choose(self, optima: Sequence[tuple[Array, float]]) -> Array:
        """The likeliest optimum, unless it only seems to have less noise than the first.

        Narrow Gaussians can pass through a few outliers, which makes them likely but useless. So,
        given rows enough to tell, one that finds far less noise must predict left-out rows better.
        """
        (first, value), best = optima[0], min(optima, key=lambda optimum: optimum[1])[0]
        if best is first or value == np.inf or len(self.Z) < 50:
            return best
        errors, precisions, noise = self._held_out(best)
        first_errors, _, first_noise = self._held_out(first)
        near = precisions > np.median(precisions) / 100  # A far row's error would drown the rest.
        no_better = errors[near].sum() > 0.8 * first_errors[near].sum()
        return first if noise < first_noise / 10 and no_better else best

    def refine(self, starts: Sequence[Array], steps: int) -> tuple[Array, float]:
        """The optimum from the best of these starts, and its value."""
        # A thousandth of a nat for each row is a change of 0.1% in the error.
        return descend(self, starts, steps, 0.03 + 5e-4 * len(self.Z))

    def misfit(self, vector: Array) -> tuple[float, Array, float] | None:
        """The value, the residuals α, and the typical variance of a row given the others."""
        if vector.tobytes() not in self._misfits and (slopes := self(vector)[1]):
            slopes()
            self.steps -= 1
        return self._misfits.get(vector.tobytes())

    def __call__(self, vector: Array) -> tuple[float, Slopes | None]:
        given, rows = self.unpack(vector), len(self.Z)
        radial, terms, factor = self._factorise(given)
        if factor is None:
            return np.inf, None
        ones, target = blas.dtrsm(1.0, factor, self.sides, lower=1).T
        mass = ones @ ones
        ones = ones / np.sqrt(mass)
        target = target - ones * (ones @ target)
        misfit = target @ target + 1e-300
        offset = vector - self.centre
        distance = np.hypot(offset, self.bend)
        value = 0.5 * ((rows - 1) * np.log(misfit) + np.log(mass)) + np.log(factor.diagonal()).sum()
        value = float(value + self.slope @ distance + self.tilt @ offset)

        def slopes() -> tuple[Array, Array]:
            self.steps += 1
            unit = target / np.sqrt(misfit)
            gradient, curvature, alpha, own = self._slopes(given, radial, terms, factor, ones, unit)
            self._misfits[vector.tobytes()] = value, alpha, 1 / max(float(np.median(own)), 1e-100)
            curvature.flat[:: len(vector) + 1] += self.slope / distance
            return gradient + self.slope * offset / distance + self.tilt, curvature

        return value, slopes

    def _factorise(self, given: Hyperparameters) -> tuple[Array, Array, Array | None]:
        """The Gaussians, the scaled monomials, and the covariance's Cholesky factor if any."""
        radial = responses(GAUSSIAN, given.metric, self.Z, self.Z).T
        terms = self.terms * np.sqrt(given.tail)
        if terms.size:
            covariance = blas.dsyrk(1.0, terms.T, given.signal, radial, trans=1, lower=1)
        else:
            covariance = given.signal * radial
        covariance.T.flat[:: len(radial) + 1] += given.noise * self.inverse_weights + given.jitter
        factor, failed = lapack.dpotrf(covariance, lower=1, overwrite_a=1)
        return radial, terms, None if failed else factor

    def _held_out(self, vector: Array) -> tuple[Array, Array, float]:
        """Each row's squared error and precision when left out, and the noise's sum of squares."""
        given = self.unpack(vector)
        factor = self._factorise(given)[2]
        level, alpha = lapack.dpotrs(factor, self.sides, lower=1)[0].T
        alpha = alpha - level * alpha.sum() / level.sum()
        precisions = lapack.dpotri(factor, lower=1)[0].diagonal() - level**2 / level.sum()
        errors = (alpha / np.maximum(precisions, 1e-100)) ** 2 / self.inverse_weights
        return errors, precisions, given.noise * float(alpha @ self.sides[:, 1])

    def _slopes(
        self,
        given: Hyperparameters,
        radial: Array,
        terms: Array,
        factor: Array,
        ones: Array,
        target: Array,
    ) -> tuple[Array, Array, Array, Array]:
        """The gradient, the average information, α and P's diagonal.

        ``ones`` and ``target`` are whitened units.
        With P the inverse covariance less the constant's part and α = Py, each parameter needs
        only the trace of P·dK and the vector dK·α.
        """
        size, rows = self.size, len(self.Z)
        units = np.array([ones, target]).T
        level, alpha = blas.dtrsm(1.0, factor, units, lower=1, trans_a=1).T
        precision = lapack.dpotri(factor, lower=1)[0]  # Only the lower triangle is ever read.
        precision = blas.dsyr(-1.0, level, a=precision, lower=1, overwrite_a=1)
        diagonal = precision.diagonal().copy()
        tail_traces = np.zeros(0)
        if terms.size:
            tail_traces = (terms * blas.dsymm(1.0, precision, terms, lower=1)).sum(axis=0)

        # A parameter of the metric has dK = −K ∘ Δleft ∘ Δright, with Δ the pairwise differences.
        left = right = self.Z @ given.metric.T
        if self.above[0].size:
            row, column = self.above
            right = np.hstack([left, 2 * given.metric.diagonal()[row] * self.Z[:, column]])
            left = np.hstack([left, left[:, row]])
        count, both = left.shape[1], left * right
        columns = np.hstack([self.sides[:, :1], right, left, both])
        sums = radial @ (columns * (given.signal * alpha)[:, None])
        by_right, by_left, by_both = (
            sums[:, 1 + k * count : 1 + (k + 1) * count] for k in range(3)
        )
        metric_moves = left * by_right + right * by_left - both * sums[:, :1] - by_both
        precision *= radial
        weighted = blas.dsymm(given.signal, precision, columns[:, : 1 + count], lower=1)
        metric_traces = 2 * ((left * weighted[:, 1:]).sum(axis=0) - weighted[:, 0] @ both)

        noise = given.noise * self.inverse_weights
        moves = np.column_stack(
            [
                metric_moves[:, :size],
                sums[:, 0],
                noise * alpha,
                (terms * (alpha @ terms)) @ self.members,
                metric_moves[:, size:],
            ]
        )
        traces = np.concatenate(
            [
                metric_traces[:size],
                [weighted[:, 0].sum(), noise @ diagonal],
                tail_traces @ self.members,
                metric_traces[size:],
            ]
        )
        jitter = np.zeros(len(traces))
        jitter[size] = JITTER * given.signal
        jitter[self.tail] = JITTER * (given.tail * self.powers) @ self.members
        moves += alpha[:, None] * jitter
        traces += diagonal.sum() * jitter

        gradient = 0.5 * (traces - (rows - 1) * (alpha @ moves))
        moves = blas.dtrsm(1.0, factor, moves, lower=1)
        moves -= units @ (units.T @ moves)
        return gradient, 0.5 * (rows - 1) * (moves.T @ moves), alpha, diagonal
