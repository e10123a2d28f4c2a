"""A fit near its optimum, where refitting to other data is one linear solve."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from motorlearn.arrays import Array, Indices


class Linearised(NamedTuple):
    """Errors of unit variance, whose parameters have unit prior variance.

    Attributes:
        errors: (rows, joints).
        design: What a unit of each parameter takes off them, (rows, joints, parameters).
        by_torque: What a unit of each logged torque adds to them, (rows, joints, motors).
        scores: How far the parameters already are from their prior's means.
    """

    errors: Array
    design: Array
    by_torque: Array
    scores: Array

    @property
    def flat(self) -> Array:
        return self.design.reshape(self.errors.size, -1)

    def covariance(self) -> Array:
        """The parameters'."""
        return inverse_precision(self.flat.T @ self.flat)

    def held_out_errors(self, folds: Indices) -> Array:
        """Each row's errors after a refit to the rows of the other folds."""
        gram, errors = self.flat.T @ self.flat, np.empty_like(self.errors)
        downhill = self.flat.T @ self.errors.ravel() - self.scores
        for rows in (folds == fold for fold in np.unique(folds)):
            own, missed = self.design[rows].reshape(-1, len(gram)), self.errors[rows].ravel()
            step = inverse_precision(gram - own.T @ own) @ (downhill - own.T @ missed)
            errors[rows] = self.errors[rows] - self.design[rows] @ step
        return errors


def inverse_precision(gram: Array) -> Array:
    """(gram + I)⁻¹, which is the posterior covariance under a unit prior."""
    precision = gram + np.diag(1 + 1e-11 * np.abs(gram.diagonal()))
    inverse: Array = linalg.cho_solve(linalg.cho_factor(precision), np.eye(len(gram)))
    return inverse
