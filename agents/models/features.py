"""The choice of centres, and well-conditioned features that span a network's functions.

Wide basis functions are nearly alike, so their coefficients cannot be solved for directly. The
features here are the Newton basis: each is what one centre adds to the centres before it.
"""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack, pinv, qr

from motorlearn.agents.models.network import GAUSSIAN, Network, responses
from motorlearn.arrays import Array, Indices

# A centre that adds less than this share of the largest variance adds only rounding error.
RESOLUTION = 1e-14
TAIL_RESOLUTION = 1e-7  # The same for a term of the tail, as a share of its size.
_CHUNK = 2048


def chunks(rows: int) -> Iterator[slice]:
    """Slices that cover the rows, short enough that a (rows, centres) array stays small."""
    return (slice(start, start + _CHUNK) for start in range(0, rows, _CHUNK))


def sample(rows: int, count: int) -> Indices:
    """At most ``count`` rows, spread at random, but the same each time and as ``rows`` grows."""
    if rows <= count:
        return np.arange(rows)
    return np.sort(np.argpartition(np.random.default_rng(0).random(rows), count)[:count])


def distinct_rows(*columns: Array) -> Indices:
    """The first of each set of equal rows. Counted again, copies would prove there is no noise."""
    table = np.ascontiguousarray(np.column_stack(columns))
    return np.sort(np.unique(table.view(f"V{8 * table.shape[1]}"), return_index=True)[1])


@cache
def monomial_factors(inputs: int, degree: int) -> Indices:
    """The monomials up to a degree, lowest first, in the form of ``Network.factors``."""
    terms = sorted(
        combinations_with_replacement(range(inputs + 1), degree), key=lambda term: -term.count(0)
    )
    return np.array(terms, dtype=np.int64).reshape(len(terms), degree)


def monomials(Z: Array, factors: Indices) -> Array:
    """The value of each monomial, (rows, terms)."""
    padded = np.ones((len(Z), Z.shape[1] + 1))
    padded[:, 1:] = Z
    values: Array = padded[:, factors].prod(axis=2)
    return values


def choose_centres(
    covariance: Array, most: int | None = None, tolerance: float = 0.0
) -> tuple[Indices, Array]:
    """Pick points one by one, each time the one that those before it explain least.

    This is the pivoted Cholesky factorisation. It stops at ``most`` points, or once no point has
    more than ``tolerance`` of its variance left. Returns the points' indices and the lower Cholesky
    factor of their covariance.
    """
    largest = covariance.diagonal().max(initial=0.0)
    tolerance = max(tolerance, RESOLUTION * largest)
    if largest <= tolerance:
        return np.empty(0, dtype=np.int64), np.empty((0, 0))
    factor, pivots, rank, _ = lapack.dpstrf(covariance.T, tol=tolerance, lower=1)
    count = rank if most is None else min(rank, most)
    return pivots[:count].astype(np.int64) - 1, np.tril(factor[:count, :count])


class Features(NamedTuple):
    """The tail's features, then one for each centre that is not an anchor.

    The first ``free`` coefficients have a flat prior and the rest a standard normal one. With
    side conditions (eq. 2.2), the first centres are anchors that determine the tail, and the other
    basis functions have their polynomial interpolant on the anchors taken out.
    """

    basis: int
    metric: Array
    centres: Array
    cholesky: Array  # of the covariance of the centres after the anchors
    amplitude: float  # the prior standard deviation of the basis functions' part
    factors: Indices
    tail: Array  # from monomials to the tail's features, (terms, features)
    free: int

    @classmethod
    def gaussian(
        cls,
        metric: Array,
        candidates: Array,
        degree: int,
        most: int | None = None,
        *,
        tolerance: float = 0.0,
        amplitude: float = 1.0,
        tail_deviations: Array | None = None,
    ) -> "Features":
        """Gaussians on the best candidates, and a tail in which only the constant is free."""
        covariance = responses(GAUSSIAN, metric, candidates, candidates)
        chosen, cholesky = choose_centres(covariance, most, min(tolerance, 0.5))
        factors = monomial_factors(len(metric), degree)
        tail = np.eye(len(factors))
        if tail_deviations is not None:
            tail[1:] *= tail_deviations[:, None]
        return cls(GAUSSIAN, metric, candidates[chosen], cholesky, amplitude, factors, tail, 1)

    @classmethod
    def conditioned(
        cls, basis: int, metric: Array, candidates: Array, degree: int, most: int | None = None
    ) -> "Features":
        """Any basis on the best candidates, with a free tail and its side conditions."""
        factors = monomial_factors(len(metric), degree)
        powers = monomials(candidates, factors)
        triangle, order = qr(powers.T, mode="r", pivoting=True)
        # Too few rows, or rows on a line, determine only part of the tail.
        free = int((np.abs(triangle.diagonal()) > TAIL_RESOLUTION * abs(triangle[0, 0])).sum())
        anchors, others = candidates[order[:free]], candidates[np.sort(order[free:])]
        tail = pinv(powers[order[:free]], rtol=0.0)
        every = cls(
            basis, metric, np.vstack([anchors, others]), np.empty((0, 0)), 1.0, factors, tail, free
        )
        covariance = every.covariances(others)[1]
        size = np.abs(responses(basis, metric, anchors, candidates)).max()
        chosen, cholesky = choose_centres(covariance, most and most - free, RESOLUTION * size)
        return every._replace(centres=np.vstack([anchors, others[chosen]]), cholesky=cholesky)

    @property
    def size(self) -> int:
        """The number of features."""
        return int(self.tail.shape[1]) + len(self.cholesky)

    def design(self, Z: Array) -> tuple[Array, Array]:
        """The features (rows, size), and the prior variance that they leave out (rows,)."""
        tail, radial, variance = self.covariances(Z)
        if radial.size:
            radial = blas.dtrsm(1.0, self.cholesky.T, radial.T, trans_a=1, overwrite_b=1).T
        left_out = np.maximum(variance - np.einsum("ij,ij->i", radial, radial), 0.0)
        radial *= self.amplitude
        return np.hstack([tail, radial]), left_out * self.amplitude**2

    def network(self, weights: Array) -> Network:
        """The network that equals this weighted sum of the features."""
        tail, radial = weights[: self.tail.shape[1]], weights[self.tail.shape[1] :] * self.amplitude
        if radial.size:
            radial = blas.dtrsv(self.cholesky.T, radial)
        if anchors := len(self.centres) - len(radial):
            lagrange = monomials(self.centres[anchors:], self.factors) @ self.tail
            radial = np.concatenate([-radial @ lagrange, radial])
            at_anchors = responses(self.basis, self.metric, self.centres[:anchors], self.centres)
            tail = tail - at_anchors @ radial
        return Network(
            self.basis, self.metric, self.centres, radial, self.factors, self.tail @ tail
        )

    def covariances(self, Z: Array) -> tuple[Array, Array, Array]:
        """Each row's tail features, its covariance with the centres after the anchors, and its own.

        The covariances are the prior's, at an amplitude of 1.
        """
        tail = monomials(Z, self.factors) @ self.tail
        radial = responses(self.basis, self.metric, Z, self.centres)
        if len(self.centres) == len(self.cholesky):  # Gaussians without side conditions
            return tail, radial, np.ones(len(Z))
        free = self.free
        among = responses(self.basis, self.metric, self.centres[:free], self.centres)
        lagrange = monomials(self.centres[free:], self.factors) @ self.tail
        variance = among[0, 0] - np.einsum("ij,ij->i", tail, radial[:, :free])
        radial -= tail @ among
        variance -= np.einsum("ij,ij->i", tail, radial[:, :free])
        return tail, radial[:, free:] - radial[:, :free] @ lagrange.T, variance


def cover(features: Callable[[Array], Features], Z: Array, most: int) -> Features:
    """The features on the best ``most`` rows, given a way to choose among a few candidates."""
    pool = max(3 * most // 2, 1000)
    chosen = features(Z[sample(len(Z), pool)])
    if len(Z) <= pool:
        return chosen
    # A sample misses the rare rows, which are those that most need a centre.
    left_out = np.concatenate([chosen.design(Z[part])[1] for part in chunks(len(Z))])
    worst = np.argsort(-left_out, kind="stable")[: pool - len(chosen.centres)]
    return features(np.vstack([chosen.centres, Z[worst]]))
