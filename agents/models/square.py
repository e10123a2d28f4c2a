"""Eq. 2.1 to 2.3 with a centre on every row, solved by one factorisation of a symmetric matrix.

Projecting the tail out of the matrix of responses meets the side conditions, and leaves it positive
definite. Rows that are nearly dependent need the features of ``features.py`` instead.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, eigh, lapack, qr, solve_triangular, svd

from motorlearn.agents.models.features import (
    RESOLUTION,
    TAIL_RESOLUTION,
    monomial_factors,
    monomials,
)
from motorlearn.agents.models.held_out import Residuals
from motorlearn.agents.models.network import Network, responses
from motorlearn.agents.models.posterior import cross_validate
from motorlearn.arrays import Array

# The coefficients, each output's λ, and any eigenvectors and eigenvalues of its inverse matrix.
_Solved = tuple[Array, Array, list[tuple[Array, Array]]]


class Solution(NamedTuple):
    """Each output's network and λ, and its ``Residuals`` if λ was cross-validated."""

    networks: list[Network]
    smoothing: Array
    residuals: list[Residuals]


def solve_square(
    basis: int,
    metric: Array,
    degree: int,
    Z: Array,
    targets: Array,
    weights: Array,
    smoothing: float | None,
) -> Solution | None:
    """The fit with this λ, or else a cross-validated one; None if rounding would decide."""
    factors, gains = monomial_factors(len(metric), degree), np.sqrt(weights)[:, None]
    powers = monomials(Z, factors)
    _, sizes, axes = svd(powers, full_matrices=False, check_finite=False)
    tail = axes[sizes > TAIL_RESOLUTION * sizes[0]].T  # Rows on a line determine only part of it.
    if tail.shape[1] == len(Z):
        return None
    span, triangle = qr(gains * (powers @ tail), mode="economic", check_finite=False)

    matrix = responses(basis, metric, Z, Z)
    if (weights != 1).any():
        matrix *= gains
        matrix *= gains.T
    size, moved = 2 * np.linalg.norm(matrix), matrix @ span
    # In the lower triangle, the tail's directions get the eigenvalue `size`, above all the others.
    half = moved - span @ (span.T @ moved + size * np.eye(len(triangle))) / 2
    matrix = blas.dsyr2k(-1.0, span, half, 1.0, matrix.T, lower=1, overwrite_c=1)
    along = span.T @ (gains * targets)
    sides = gains * targets - span @ along

    if smoothing is None:
        solved = _cross_validated(matrix, sides, len(triangle), RESOLUTION * size)
    else:
        solved = _smoothed(matrix, sides, smoothing, RESOLUTION * size)
    if solved is None:
        return None
    radial, smoothings, inverses = solved
    radial -= span @ (span.T @ radial)  # A far query magnifies any breach of the side conditions.
    polynomials = tail @ solve_triangular(triangle, along - moved.T @ radial, check_finite=False)
    pairs = zip((gains * radial).T, polynomials.T, strict=True)
    networks = [Network(basis, metric, Z, own, factors, rest) for own, rest in pairs]
    residuals = [
        Residuals(alpha, 0.0, *inverse, 1 / gains[:, 0])
        for alpha, inverse in zip(radial.T, inverses, strict=False)
    ]
    return Solution(networks, smoothings, residuals)


def _smoothed(matrix: Array, sides: Array, smoothing: float, least: float) -> _Solved | None:
    """The solution with this λ, unless an eigenvalue may be below ``least``."""
    matrix[np.diag_indices_from(matrix)] += smoothing
    factor, failed = lapack.dpotrf(matrix, lower=1, clean=0, overwrite_a=1)
    if failed:
        return None
    # The squared length of this estimates the sum of the eigenvalues' reciprocals.
    probe = blas.dtrsv(factor, np.random.default_rng(0).normal(size=len(factor)), lower=1)
    if not least * (probe @ probe) < 1:
        return None
    return lapack.dpotrs(factor, sides, lower=1)[0], np.full(sides.shape[1], smoothing), []


def _cross_validated(matrix: Array, sides: Array, free: int, least: float) -> _Solved | None:
    """The solution with each output's best λ, unless an eigenvalue is below ``least``."""
    spectrum, directions = eigh(matrix, driver="evd", overwrite_a=True, check_finite=False)
    spectrum, directions = spectrum[:-free], directions[:, :-free]
    if not spectrum[0] > least:
        return None
    parts, floor = directions.T @ sides, np.finfo(float).eps * spectrum[-1]
    smoothings = np.array(
        [cross_validate(spectrum, own**2, 0.0, len(own), floor, None)[0] for own in parts.T]
    )
    inverses = [(directions, 1 / (spectrum + smoothing)) for smoothing in smoothings]
    return directions @ (parts / (spectrum[:, None] + smoothings)), smoothings, inverses
