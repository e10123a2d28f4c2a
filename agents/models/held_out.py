"""A network's leave-one-out errors, from its one fit to all the rows.

With P the inverse covariance of the rows and α = Py, the errors at a set S of rows that is left out
are (P_SS)⁻¹ α_S, and their covariance is (P_SS)⁻¹. The other rows' P becomes its Schur complement.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import pinvh

from motorlearn.arrays import Array, Indices

_UNKNOWN = 1e-13  # A row whose leverage is within this of 1 cannot be predicted from the others.


class Residuals(NamedTuple):
    """One output's α and P = base·I + F·diag(gains)·Fᵀ, for rows divided by ``deviations``."""

    alpha: Array
    base: float
    factor: Array  # F
    gains: Array | float
    deviations: Array

    def held_out(self, wanted: Indices, without: Indices) -> tuple[Array, Array]:
        """The wanted rows' errors and their standard deviations, as ``outliers.HeldOut`` gives."""
        alpha, factor = self.alpha[wanted], self.factor[wanted]
        precisions = self.base + np.einsum("ij,ij->i", factor * self.gains, factor)
        if len(without):
            gone = self.factor[without]
            scaled = (gone * self.gains).T
            covariance = pinvh(self.base * np.eye(len(gone)) + gone @ scaled)
            errors, across = covariance @ self.alpha[without], factor @ scaled
            alpha = alpha - across @ errors
            precisions -= np.einsum("ij,ij->i", across @ covariance, across)
            _, here, there = np.intersect1d(wanted, without, return_indices=True)
            precisions[here] = 1 / np.maximum(covariance.diagonal()[there], 1e-100)
            alpha[here] = errors[there] * precisions[here]
        known = precisions > _UNKNOWN * self.base + 1e-100
        variances, units = 1 / np.where(known, precisions, 1e-100), self.deviations[wanted]
        return np.where(known, alpha * variances, 0.0) * units, np.sqrt(variances) * units


def by_output(outputs: list[Residuals], wanted: Indices, without: Indices) -> tuple[Array, Array]:
    """``Residuals.held_out`` with a column for each output."""
    errors, deviations = np.stack([each.held_out(wanted, without) for each in outputs], axis=2)
    return errors, deviations
