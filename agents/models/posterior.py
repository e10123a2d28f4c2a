"""Regularised least squares on a network's features, by QR updates that take rows in chunks."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, eigh, lapack
from scipy.optimize import minimize_scalar

from motorlearn.agents.models.features import Features, chunks, distinct_rows
from motorlearn.agents.models.held_out import Residuals
from motorlearn.agents.models.network import Network
from motorlearn.arrays import Array, Mask

_EPSILON = float(np.finfo(float).eps)


class Posterior(NamedTuple):
    """What the rows so far say about one output. Variances are relative to the prior's scale."""

    features: Features
    triangle: Array  # R of the QR factorisation of [features, target], whitened, over the prior
    noise: float  # the variance of a row of weight 1
    jitter: float  # added to every row's variance, whatever its weight
    discount: bool  # whether a row counts less where the centres cannot represent it (FITC)
    rows: int = 0
    excess: float = 0.0  # the misfit to expect, beyond the noise, from having too few centres
    worst: float = 0.0  # the most prior variance that the centres leave out at any row

    @classmethod
    def prior(cls, features: Features, noise: float, jitter: float) -> "Posterior":
        """The state before any rows."""
        triangle = np.eye(features.size + 1, order="F")
        triangle[: features.free] = triangle[-1] = 0.0
        return cls(features, triangle, noise, jitter, discount=True)

    def updated(self, Z: Array, target: Array, weights: Array) -> "Posterior":
        """The state after these rows too."""
        triangle, excess, worst = self.triangle, self.excess, self.worst
        for part in chunks(len(Z)):
            design, left_out = self.features.design(Z[part])
            variance = self.noise / weights[part] + self.jitter
            if self.discount:
                variance += left_out
            else:
                excess += float((left_out / variance).sum())
            worst = max(worst, float(left_out.max()))
            triangle = _absorb(triangle, design, target[part], variance**-0.5)
        return self._replace(triangle=triangle, rows=self.rows + len(Z), excess=excess, worst=worst)

    def network(self) -> Network:
        """The most probable network."""
        weights = blas.dtrsv(self.triangle[:-1, :-1], self.triangle[:-1, -1])
        return self.features.network(weights)

    def scale(self, excess: float = 0.0) -> float:
        """The variance that the relative ones are multiples of, as the misfit estimates it."""
        misfit = float(self.triangle[-1, -1]) ** 2
        if self.rows <= self.features.free or not self.triangle[:, -1].any():
            return 1 / self.rows**2  # An exact fit by the free terms says nothing of the scale.
        # Two degrees of freedom fewer give the variance of Student's t, which matters for few rows.
        return misfit / (max(self.rows - self.features.free - 2, 1) + excess)

    def deviation(self, Z: Array) -> Array:
        """The standard deviation of the network's value at each row."""
        result = np.empty(len(Z))
        for part in chunks(len(Z)):
            design, left_out = self.features.design(Z[part])
            spread = self._whitened(design)
            variance = self.scale() * np.einsum("ij,ij->j", spread, spread)
            result[part] = np.sqrt(variance + self.scale(self.excess) * left_out)
        return result

    def influence(self, Z: Array, data: Array, weights: Array) -> Array:
        """The weight of each row of ``data`` in the value at each row of ``Z`` (eq. 2.8)."""
        queries = self._whitened(self.features.design(Z)[0]).T
        parts = [
            queries @ self._whitened(self.features.design(data[part])[0])
            for part in chunks(len(data))
        ]
        return np.hstack(parts) * (weights / self.noise)

    def residuals(self, Z: Array, target: Array, weights: Array, fitted: Mask) -> Residuals:
        """What gives these rows' leave-one-out errors. Only those ``fitted`` are in the fit."""
        fit = self if self.discount else self._blurred()
        design, left_out = self.features.design(Z)
        errors = target - design @ blas.dtrsv(fit.triangle[:-1, :-1], fit.triangle[:-1, -1])
        spread = fit._whitened(design).T
        variances = fit.noise / weights + fit.jitter + left_out * (self.discount | ~fitted)
        # A row outside the fit has the fit's own error too, and no bearing on the others.
        variances[~fitted] += (spread[~fitted] ** 2).sum(axis=1)
        deviations = np.sqrt(variances)
        spread *= (fitted / deviations)[:, None]
        return Residuals(errors / deviations, 1.0, spread, -1.0, deviations)

    def _blurred(self) -> "Posterior":
        """The fit with enough noise that its residuals are not lost to rounding."""
        free = self.features.free
        growth = 1e-11 * float((self.triangle[free:-1, free:-1] ** 2).sum())
        if growth <= 1:
            return self
        prior = Posterior.prior(self.features, 1.0, 0.0).triangle * np.sqrt(1 - 1 / growth)
        triangle = _merge(np.triu(self.triangle) / np.sqrt(growth), prior)
        return self._replace(triangle=triangle, noise=self.noise * growth)

    def _whitened(self, design: Array) -> Array:
        # LAPACK ignores the last row, which spares a copy of the triangle.
        solved: Array = lapack.dtrtrs(self.triangle[:, :-1], design.T, trans=1)[0]
        return solved


def smooth(
    features: Features, Z: Array, targets: Array, weights: Array, smoothing: Array | None = None
) -> tuple[list[Posterior], float]:
    """Fit each column of ``targets`` by eq. 2.3, with its given λ or a cross-validated one.

    Returns the fits, and the sum over the columns of the logarithm of the cross-validated error.
    """
    size, free, outputs = features.size, features.free, targets.shape[1]
    triangle = np.zeros((size + outputs, size + outputs), order="F")
    unexplained = 0.0
    for part in chunks(len(Z)):
        design, left_out = features.design(Z[part])
        triangle = _absorb(triangle, design, targets[part], np.sqrt(weights[part]))
        unexplained += float(left_out @ weights[part])

    penalised = triangle[free:size, free:size]
    spectrum, directions = eigh(penalised.T @ penalised, driver="evd", check_finite=False)
    floor = _EPSILON * (spectrum[-1] if spectrum.size and spectrum[-1] > 0 else 1.0)
    spectrum = np.maximum(spectrum, floor)
    energies = (directions.T @ (penalised.T @ triangle[free:size, size:])) ** 2 / spectrum[:, None]
    misfits = np.linalg.norm(triangle[size:, size:], axis=0)

    fits, total, spare = [], 0.0, len(distinct_rows(Z, targets)) - free
    for k in range(outputs):
        given = None if smoothing is None else float(smoothing[k])
        noise, error = cross_validate(
            spectrum, energies[:, k], misfits[k] ** 2, spare, floor, given
        )
        own = np.asfortranarray(triangle[: size + 1, : size + 1] / np.sqrt(noise))
        own[:, -1] = np.append(triangle[:size, size + k], misfits[k]) / np.sqrt(noise)
        own = _merge(own, Posterior.prior(features, noise, 0.0).triangle)
        fits.append(Posterior(features, own, noise, 0.0, False, len(Z), unexplained / noise))
        total += error
    return fits, total


def cross_validate(
    spectrum: Array, energy: Array, misfit: float, rows: int, floor: float, given: float | None
) -> tuple[float, float]:
    """The best λ, or the given one, and the logarithm of its generalised cross-validation score.

    ``energy`` is the target's squared part along each eigenvector of the penalised features, and
    ``misfit`` the rest. ``rows`` counts those that the tail does not use up, and ``floor`` is
    the rounding error in the eigenvalues.
    """
    misfit *= rows > len(spectrum)  # With no rows to spare, it is only rounding.

    def score(log_smoothing: Array) -> Array:
        shrunk = 1 / (1 + spectrum / np.exp(log_smoothing)[..., None])
        freedom = np.maximum(rows - len(spectrum) + shrunk.sum(axis=-1), 1e-100)
        return np.asarray(np.log((misfit + shrunk**2 @ energy) / freedom**2 + 1e-300))

    if given is not None or not spectrum.size:
        smoothing = max(given or 0.0, floor / 100)
        return smoothing, float(score(np.log(smoothing)))
    grid = np.log(floor) + np.arange(0.0, 44.0)
    # The score often has a false minimum at interpolation, which the likelihood rules out.
    shrunk = 1 / (1 + spectrum / np.exp(grid)[:, None])
    surprise = rows * np.log(misfit + shrunk @ energy + 1e-300) - np.log(shrunk).sum(axis=1)
    grid = grid[max(int(np.argmax(surprise < surprise.min() + 4.0)) - 2, 0) :]
    # Where the score is flat, as it is for very few rows, the least smoothing wins.
    best = grid[np.argmin(score(grid) + 1e-6 * grid)]
    found = minimize_scalar(score, bounds=(best - 1, best + 1), options={"xatol": 1e-4})
    return float(np.exp(found.x)), float(found.fun)


def _merge(triangle: Array, other: Array) -> Array:
    """R of the QR factorisation of two triangles, one above the other. The first is overwritten."""
    size = len(triangle)
    merged: Array = lapack.dtpqrt(size, min(size, 32), triangle, other, overwrite_a=1)[0]
    return merged


def _absorb(triangle: Array, design: Array, targets: Array, gains: Array) -> Array:
    """R of the QR factorisation of ``triangle`` above the rows gains · [design, targets]."""
    block = np.empty((len(design), len(triangle)), order="F")
    block[:, : design.shape[1]] = design
    block[:, design.shape[1] :] = targets.reshape(len(design), -1)
    block *= gains[:, None]
    result: Array = lapack.dtpqrt(0, min(len(triangle), 32), triangle, block, overwrite_b=1)[0]
    return result
