"""A posterior's standard deviation for large batches, in half the time of ``Posterior.deviation``.

That takes two triangular solves a row: one for the features, and one for their weights. But the
variance is a quadratic form, so once the two triangles are merged, one product will do.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from motorlearn.agents.models.features import Features, chunks, sample
from motorlearn.agents.models.posterior import Posterior
from motorlearn.arrays import Array


class Spread(NamedTuple):
    """The variance prior·v + tᵀ(among·t + across·k) − ‖explained·k‖².

    t, k and v are what ``Features.covariances`` returns.
    """

    features: Features
    prior: float
    among: Array
    across: Array
    explained: Array  # lower triangular

    @classmethod
    def of(cls, fit: Posterior) -> "Spread | None":
        """The merged form, unless it loses to rounding. It costs two rows' time for each centre."""
        features, terms = fit.features, fit.features.tail.shape[1]
        if not features.cholesky.size:
            return None
        covariance = lapack.dpotri(fit.triangle[:-1, :-1])[0]  # of the weights; upper triangle
        covariance *= fit.scale()
        # A little more prior variance, which the centres then explain, keeps the matrix definite.
        prior = (1 + 1e-8) * fit.scale(fit.excess)
        # Factorising in reverse order gives FᵀF with F lower, as the features' own triangle is.
        gained = -covariance[: terms - 1 : -1, : terms - 1 : -1]
        gained[np.diag_indices_from(gained)] += prior
        factor, failed = lapack.dpotrf(gained, lower=1, overwrite_a=1)
        if failed:
            return None
        across, explained = (
            blas.dtrsm(features.amplitude, features.cholesky.T, side, side=1, trans_a=1)
            for side in (2 * covariance[:terms, terms:], factor.T[::-1, ::-1])
        )
        among = covariance[:terms, :terms] + np.triu(covariance[:terms, :terms], 1)
        self = cls(features, prior * features.amplitude**2, among, across, explained)
        # Most cancels near the centres, where the variance is least.
        some = features.centres[sample(len(features.centres), 32)]
        some = 0.95 * some + 0.05 * np.roll(some, 1, axis=0)
        return self if np.allclose(self.deviation(some), fit.deviation(some), 1e-3, 0) else None

    def deviation(self, Z: Array) -> Array:
        """The standard deviation of the network's value at each row."""
        result = np.empty(len(Z))
        for part in chunks(len(Z)):
            tail, radial, variance = self.features.covariances(Z[part])
            of_tail = np.einsum("ij,ij->i", tail, tail @ self.among + radial @ self.across.T)
            known = blas.dtrmm(1.0, self.explained, radial.T, lower=1, overwrite_b=1)
            result[part] = self.prior * variance + of_tail - np.einsum("ij,ij->j", known, known)
        return np.sqrt(np.maximum(result, 0.0))
