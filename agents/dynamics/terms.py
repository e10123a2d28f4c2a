"""Sums of products of simple functions, with analytic derivatives.

    f(z) = Σₖ wₖ Πⱼ gⱼ(dⱼ·z) + Σₙ wₙ |Dₙ z| − √(Σₖ vₖ Πⱼ gⱼ(dⱼ·z))

Each factor g is a line, a square, a wave, a hinge or a Gaussian of one direction d. Rewards, the
odds of terminating and kinematics all take this form.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from motorlearn.arrays import Array, Data, Indices
from motorlearn.kernel import jit

# The kinds of factor, as functions of t = scale·(d·z − shift):
# t; t²; cos t; t² with t wrapped to ±π; |t|; max(t, 0)²; exp(−t²); and a Gaussian on the circle.
LINE, SQUARE, COSINE, WRAPPED, ABSOLUTE, HINGE, GAUSSIAN, BUMP = range(8)
DIRECTION, KIND, SHIFT, SCALE = range(4)  # the columns of a table of factors
MOST_FACTORS = 4  # in a product
_CUSP = 1e-3  # of a length's spread, within which its curvature stops growing


class Terms(NamedTuple):
    """The function f.

    Attributes:
        directions: (directions, variables).
        factors: A row of (direction, kind, shift, scale) for each.
        products: The factors of each term, (terms, MOST_FACTORS), padded with −1.
        weights: Of the terms.
        norms: For each length |D z|, the directions that are its rows, its weight and its spread.
        rooted: The weights v of the same terms under the root, as in a distance to a goal.
    """

    directions: Array
    factors: Array
    products: Indices
    weights: Array
    norms: tuple[tuple[Indices, float, float], ...] = ()
    rooted: Array | None = None

    @classmethod
    def constant(cls, variables: int, value: float) -> Self:
        none = np.full((1, MOST_FACTORS), -1)
        return cls(np.empty((0, variables)), np.empty((0, 4)), none, np.array([value]))

    def values(self, Z: Array) -> Array:
        T = Z @ self.directions.T
        terms = design(T, self.factors, self.products)
        values: Array = terms @ self.weights
        if self.rooted is not None:
            values -= np.sqrt(np.maximum(terms @ self.rooted, 0))
        for rows, weight, _ in self.norms:
            values += weight * np.linalg.norm(T[:, rows], axis=1)
        return values

    def expand(self, Z: Array) -> tuple[Array, Array, Array]:
        """The values, and their gradients and Hessians in the ``directions``.

        At a cusp the curvature is that of the tightest parabola above it, as in reweighted least
        squares, so that a Newton step goes straight to it.
        """
        T = Z @ self.directions.T
        values, gradients, hessians = _expand(T, self.factors, self.products, self.weights)
        if self.rooted is not None:
            squares, slopes, bends = _expand(T, self.factors, self.products, self.rooted)
            lengths = np.sqrt(np.maximum(squares, 0))
            gains = 0.5 / np.maximum(lengths, _CUSP * np.sqrt(np.abs(self.rooted).max()))
            values -= lengths
            gradients -= gains[:, None] * slopes
            hessians -= gains[:, None, None] * bends
        for rows, weight, size in self.norms:
            lengths = np.linalg.norm(T[:, rows], axis=1, keepdims=True)
            values += weight * lengths[:, 0]
            gradients[:, rows] += weight * T[:, rows] / (lengths + 1e-300)
            hessians[:, rows, rows] += weight / np.maximum(lengths, _CUSP * size)
        return values, gradients, hessians

    def reads(self) -> Indices:
        """The variables that it depends on."""
        return np.flatnonzero(self.directions.any(axis=0))

    def compact(self) -> Self:
        """The same function, without the factors and directions that it does not use."""
        needed = (self.weights != 0) | (self.rooted is not None)
        products = self.products[needed]
        used = np.unique(products[products >= 0])
        factors = self.factors[used]
        wanted = factors[:, DIRECTION].astype(np.int64)
        kept = np.unique(np.concatenate([wanted, *(rows for rows, _, _ in self.norms)]))
        factors[:, DIRECTION] = np.searchsorted(kept, wanted)
        return type(self)(
            self.directions[kept],
            factors,
            np.where(products >= 0, np.searchsorted(used, products), -1),
            self.weights[needed],
            tuple((np.searchsorted(kept, rows), *rest) for rows, *rest in self.norms),  # type: ignore[misc]
            self.rooted,
        )

    def to_data(self) -> Data:
        return self._asdict()


def padded(products: Sequence[tuple[int, ...]]) -> Indices:
    """Tuples of factors as the rows of ``Terms.products``."""
    rows = [(*each, *(-1,) * (MOST_FACTORS - len(each))) for each in products]
    return np.array(rows, dtype=np.int64).reshape(-1, MOST_FACTORS)


@jit(forceinline=True, _nrt=False)
def _factor(kind: float, offset: float, scale: float) -> tuple[float, float, float]:
    """A factor's value and its first two derivatives, at ``offset`` = d·z − shift."""
    t, square = scale * offset, scale * scale
    if kind == LINE:
        return t, scale, 0.0
    if kind == COSINE:
        cosine = np.cos(t)
        return cosine, -scale * np.sin(t), -square * cosine
    if kind == ABSOLUTE:
        return abs(t), scale * np.sign(t), square / max(abs(t), _CUSP)
    if kind == GAUSSIAN:
        value = np.exp(-t * t)
        return value, -2 * scale * t * value, square * (4 * t * t - 2) * value
    if kind == BUMP:  # exp(−scale²·chord²)
        cosine, slope = np.cos(offset), -2 * square * np.sin(offset)
        value = np.exp(2 * square * (cosine - 1))
        return value, slope * value, (slope * slope - 2 * square * cosine) * value
    if kind == HINGE and t < 0:
        return 0.0, 0.0, 0.0
    if kind == WRAPPED:
        t -= 2 * np.pi * np.rint(t / (2 * np.pi))
    return t * t, 2 * scale * t, 2 * square


@jit()
def design(T: Array, factors: Array, products: Indices) -> Array:
    """Each term's value at each row of directions ``T``, (rows, terms)."""
    result, values = np.ones((len(T), len(products))), np.empty(len(factors))
    for row in range(len(T)):
        for f in range(len(factors)):
            offset = T[row, int(factors[f, DIRECTION])] - factors[f, SHIFT]
            values[f] = _factor(factors[f, KIND], offset, factors[f, SCALE])[0]
        for k in range(len(products)):
            for f in products[k]:
                if f >= 0:
                    result[row, k] *= values[f]
    return result


@jit()
def _expand(
    T: Array, factors: Array, products: Indices, weights: Array
) -> tuple[Array, Array, Array]:
    rows, width = T.shape
    values, gradients, hessians = np.zeros(rows), np.zeros(T.shape), np.zeros((rows, width, width))
    g, at = np.empty((len(factors), 3)), factors[:, DIRECTION].astype(np.int64)
    counts = (products >= 0).sum(axis=1)
    for row in range(rows):
        for f in range(len(factors)):
            offset = T[row, at[f]] - factors[f, SHIFT]
            g[f, 0], g[f, 1], g[f, 2] = _factor(factors[f, KIND], offset, factors[f, SCALE])
        for k in range(len(products)):
            whole = weights[k]
            for a in range(counts[k]):
                f = products[k, a]
                whole *= g[f, 0]
                for b in range(counts[k]):
                    rest, h = weights[k], products[k, b]
                    for c in range(counts[k]):
                        if c != a and c != b:
                            rest *= g[products[k, c], 0]
                    if a == b:
                        gradients[row, at[f]] += rest * g[f, 1]
                    hessians[row, at[f], at[h]] += rest * (g[f, 2] if a == b else g[f, 1] * g[h, 1])
            values[row] += whole
    return values, gradients, hessians
