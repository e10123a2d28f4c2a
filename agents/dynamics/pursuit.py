"""Choosing a few terms from a dictionary, by orthogonal least squares (Chen et al., 1989).

Each step adds the term that lowers the squared error most. As in MARS (Friedman, 1991), a new term
is one factor, or an earlier term times one more.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, optimize

from motorlearn.agents.dynamics.dictionary import Dictionary
from motorlearn.agents.dynamics.terms import (
    ABSOLUTE,
    BUMP,
    COSINE,
    GAUSSIAN,
    HINGE,
    KIND,
    LINE,
    MOST_FACTORS,
    SCALE,
    SHIFT,
    SQUARE,
    WRAPPED,
    Terms,
    design,
    padded,
)
from motorlearn.arrays import Array, Indices, Mask

EXACT = 2e-6  # a relative error that single precision can explain
_SCREENED = 120  # products that are scored exactly at each step
_PATIENCE = 6  # steps over which a formula's error must halve
_MOST_HEIGHT = 20.0  # of all the Gaussians together, over the range of the data
_CONVEX = (SQUARE, WRAPPED, ABSOLUTE, HINGE)


class Pursuit:
    """A growing fit of ``y`` to the rows ``Z``, whose errors count ``root`` times.

    Args:
        fixed: Columns that are always in the fit and not in its result. By default, the result has
            a constant term instead.
    """

    def __init__(
        self, dictionary: Dictionary, Z: Array, y: Array, root: Array, fixed: Array | None = None
    ) -> None:
        self.dictionary, self.root, self.y = dictionary, root[:, None], root * y
        self.T, self.factors = Z @ dictionary.directions.T, dictionary.factors.copy()
        self.columns = design(
            self.T, self.factors, padded([(f,) for f in range(len(self.factors))])
        )
        lengths = [np.linalg.norm(self.T[:, run], axis=1) for run in dictionary.norms]
        self.lengths = np.reshape(lengths, (-1, len(Z))).T
        self.fixed = np.ones((len(Z), 1)) if fixed is None else fixed
        self._has_constant = fixed is None
        # A term is a tuple of factors, or the index of a norm.
        self.chosen: list[tuple[int, ...] | int] = []
        self._solve()
        self.floor = max(EXACT**2 * self.error, (EXACT / 20) ** 2 * float(self.y @ self.y)) + 1e-300

    @property
    def exact(self) -> bool:
        """Whether the fit is perfect, with enough rows to spare that this is no accident."""
        return self.error <= self.floor and len(self.y) >= 1.1 * len(self.weights) + 1

    def formula(self, most: int) -> None:
        """Add up to ``most`` algebraic terms, while a perfect fit seems to be coming."""
        allowed, errors = np.flatnonzero(self.dictionary.algebraic), [self.error]
        seeds = [(int(f),) for f in allowed] if len(allowed) <= 100 else []
        while len(self.chosen) < most and self.error > self.floor:
            if not self._grow(allowed, allowed, seeds, concave=False):
                break
            errors.append(self.error)
            if len(errors) > _PATIENCE and self.error > 0.5 * errors[-1 - _PATIENCE]:
                break
        self.prune(max(self.floor, 1.5 * self.error))

    def span(self, basis: list[tuple[int, ...]]) -> None:
        """Fit all of these terms at once, as a formula too long to find one term at a time."""
        self.chosen = [*basis]
        self._solve()
        if self.exact:  # Terms that the others can stand in for go first, the longest first.
            self.chosen = [*sorted(basis, key=len)]
            self._solve()
            kept = np.abs(self._triangle.diagonal()[self.fixed.shape[1] :]) > 1e-11
            self.chosen = [term for term, own in zip(self.chosen, kept, strict=True) if own]
            self._solve()
            self.prune(min(self.floor, 100 * self.error + 1e-8 * self.floor))

    def approximate(self, most: int, independent: float) -> None:
        """Add terms that cannot promise ever more far from the data, and fit their shapes.

        Each must pay for itself by the Bayesian information criterion, for ``independent`` rows.
        """
        every, bounded = np.arange(len(self.factors)), np.flatnonzero(self.dictionary.bounded)
        height = np.ptp(self.y / self.root[:, 0])
        needed = np.exp(-2 * np.log(independent + 1) / independent)
        best, misses = (self.error, self.chosen.copy(), self.factors.copy()), 0
        while len(self.chosen) < most and self.error > self.floor and misses < 3:
            if not self._grow(every, bounded, [], concave=True):
                break
            self._reshape(3)
            if (
                np.abs(self._own[[self._peaked(t) for t in self.chosen]]).sum()
                > _MOST_HEIGHT * height
            ):
                break
            misses += 1
            if self.error < needed**misses * best[0]:
                best, misses = (self.error, self.chosen.copy(), self.factors.copy()), 0
        _, self.chosen, self.factors = best
        self._solve()
        self._reshape(12)
        self.prune(max(self.floor, self.error / needed))
        while (wrong := self._convex(self.chosen) & (self._own > 0)).any():
            del self.chosen[int(wrong.argmax())]
            self._solve()

    def underdetermined(self) -> None:
        """Fit too few rows for a greedy choice, by the concave sum of factors of least weight.

        Non-negative least squares is sparse by itself, and finds k true terms from about 2k rows.
        """
        kinds = self.factors[:, KIND]
        plain = self.dictionary.algebraic | (kinds == SQUARE) | (kinds == ABSOLUTE)
        terms: list[tuple[int, ...] | int] = [(int(f),) for f in np.flatnonzero(plain)]
        terms += range(self.lengths.shape[1])
        # A formula is likelier than a shape that depends on the data, and a square than a wave.
        prices = np.where(self.dictionary.algebraic, np.where(kinds == SQUARE, 1.0, 1.5), 2.0)
        prices = np.append(prices[plain], np.ones(self.lengths.shape[1]))
        free = np.flatnonzero(~self._convex(terms))
        order = np.append(np.arange(len(terms)), free)
        columns = self._orthogonal(self._columns(terms))
        columns = np.hstack([-columns, columns[:, free]])
        columns /= (np.linalg.norm(columns, axis=0) + 1e-300) * prices[order]
        if columns.size and self.error > self.floor:
            system = np.vstack([columns, np.full(len(order), 1e-4)])
            weights = optimize.nnls(system, np.append(self.residual, 0), maxiter=50 * len(order))[0]
            self.chosen = [terms[k] for k in np.unique(order[weights > 1e-5 * weights.max()])]
            self._solve()
            self.prune(self.floor)

    def prune(self, most_error: float) -> None:
        """Drop the least useful terms, while the error stays within ``most_error``."""
        while self.chosen:
            inverse = np.linalg.pinv(self._triangle, 1e-13)[self.fixed.shape[1] :]
            own = (self._own * self._sizes[self.fixed.shape[1] :]) ** 2
            losses = own / ((inverse**2).sum(axis=1) + 1e-300)
            if self.error + losses.min() > most_error:
                break
            del self.chosen[int(losses.argmin())]
            self._solve()

    def held_out_error(self) -> float:
        """The mean squared error on the last quarter of the rows, with weights from the rest."""
        columns, cut = self._design() / self._sizes, 3 * len(self.y) // 4
        weights = np.linalg.lstsq(columns[:cut], self.y[:cut], 1e-10)[0]
        return float(np.mean((columns[cut:] @ weights - self.y[cut:]) ** 2))

    @property
    def unbounded(self) -> bool:
        """Whether the fit may grow without limit."""
        bounded = [
            isinstance(t, tuple) and self.dictionary.bounded[[*t]].all() for t in self.chosen
        ]
        return bool(
            (~np.array(bounded, bool) & ~(self._convex(self.chosen) & (self._own < 0))).any()
        )

    def result(self) -> Terms:
        pairs = list(zip(self.chosen, self._own.tolist(), strict=True))
        products = [(term, weight) for term, weight in pairs if isinstance(term, tuple)]
        products += [((), self.weights[0])] * self._has_constant
        norms = tuple(
            (self.dictionary.norms[k], weight, float(self.lengths[:, k].std()))
            for k, weight in pairs
            if isinstance(k, int)
        )
        terms, weights = [term for term, _ in products], [weight for _, weight in products]
        directions = self.dictionary.directions
        return Terms(directions, self.factors, padded(terms), np.array(weights), norms).compact()

    @property
    def _own(self) -> Array:
        """The weights of the chosen terms."""
        return self.weights[self.fixed.shape[1] :]

    def _peaked(self, term: tuple[int, ...] | int) -> bool:
        return isinstance(term, tuple) and any(
            self.factors[f, KIND] in (GAUSSIAN, BUMP) for f in term
        )

    def _convex(self, terms: list[tuple[int, ...] | int]) -> Mask:
        kinds = self.factors[:, KIND]
        return np.array(
            [isinstance(t, int) or (len(t) == 1 and kinds[t[0]] in _CONVEX) for t in terms], bool
        )

    def _columns(self, terms: list[tuple[int, ...] | int]) -> Array:
        columns = np.empty((len(self.y), len(terms)), order="F")
        for k, term in enumerate(terms):
            columns[:, k] = (
                self.lengths[:, term] if isinstance(term, int) else self.columns[:, term[0]]
            )
            for f in () if isinstance(term, int) else term[1:]:
                columns[:, k] *= self.columns[:, f]
        columns *= self.root
        return columns

    def _design(self) -> Array:
        used = sorted({f for term in self.chosen if isinstance(term, tuple) for f in term})
        self.columns[:, used] = self._values(self.factors[used])
        return np.hstack([self.fixed * self.root, self._columns(self.chosen)])

    def _values(self, factors: Array) -> Array:
        return design(self.T, factors, padded([(f,) for f in range(len(factors))]))

    def _solve(self) -> None:
        columns = self._design()
        self._sizes = np.linalg.norm(columns, axis=0) + 1e-300
        self._basis, self._triangle = linalg.qr(
            columns / self._sizes, mode="economic", check_finite=False
        )
        self.weights: Array = (
            np.linalg.lstsq(self._triangle, self.y @ self._basis, 1e-12)[0] / self._sizes
        )
        self.residual = self.y - columns @ self.weights
        self.error = float(self.residual @ self.residual)

    def _orthogonal(self, columns: Array) -> Array:
        """What the chosen terms cannot express of these columns, or 0 if that is only rounding."""
        rest: Array = columns - self._basis @ (self._basis.T @ columns)
        rest *= (rest**2).sum(axis=0) > 1e-14 * (columns**2).sum(axis=0)
        return rest

    def _grow(
        self,
        singles: Indices,
        multipliers: Indices,
        seeds: Sequence[tuple[int, ...]],
        concave: bool,
    ) -> bool:
        """Add the best term, if there is any."""
        usable = set(multipliers.tolist())
        own = [t for t in self.chosen if isinstance(t, tuple) and len(t) < MOST_FACTORS]
        parents = [t for t in dict.fromkeys([*own, *seeds]) if usable.issuperset(t)]
        terms: list[tuple[int, ...] | int] = [(int(f),) for f in singles]
        terms += range(self.lengths.shape[1])
        if parents:  # Screen the products by their correlation with the residual.
            left, right = self._columns([*parents]), self.columns[:, multipliers]
            fits = ((left * self.residual[:, None]).T @ right) ** 2 / (
                left.T**2 @ right**2 + 1e-300
            )
            best = np.unravel_index(np.argsort(-fits, axis=None)[: 2 * _SCREENED], fits.shape)
            products = ((*parents[p], int(multipliers[f])) for p, f in zip(*best, strict=True))
            terms += list(dict.fromkeys(tuple(sorted(each)) for each in products))[:_SCREENED]
        if not terms:
            return False
        columns = self._columns(terms)
        faint = np.abs(columns / self.root).max(axis=0) < 0.1  # The data show only its skirts.
        columns = self._orthogonal(columns)
        slopes = self.residual @ columns
        gains = slopes**2 / ((columns**2).sum(axis=0) + 1e-300)
        if concave:
            gains[
                np.where(self._convex(terms), slopes > 0, faint & [self._peaked(t) for t in terms])
            ] = 0
        # Of terms that leave nearly the same error, the simplest is taken.
        sizes = np.array([1 if isinstance(t, int) else len(t) for t in terms])
        left_over = (np.maximum(self.error - gains, 0) + self.floor) * (1 + 0.02 * sizes)
        if not gains[pick := int(np.where(gains > 0, left_over, np.inf).argmin())] > 0:
            return False
        self.chosen.append(terms[pick])
        self._solve()
        return True

    def _reshape(self, steps: int) -> None:
        """Move the knots, centres and widths by Gauss–Newton, with Kaufman's Jacobian."""
        terms = [(t, k) for k, t in enumerate(self.chosen) if isinstance(t, tuple)]
        shaped = sorted({f for t, _ in terms for f in t if not self.dictionary.algebraic[f]})
        free = [(f, SHIFT) for f in shaped if self.factors[f, KIND] not in (LINE, COSINE)]
        free += [(f, SCALE) for f in shaped if self.factors[f, KIND] in (GAUSSIAN, BUMP)]
        if not free or len(self.y) < 2 * (len(free) + len(self.weights)):
            return
        which, field = np.transpose(free)
        for _ in range(steps):
            scales = np.abs(self.factors[which, SCALE])
            units = np.where(field == SHIFT, 1 / scales, scales)
            nudged = self.factors[which]
            nudged[np.arange(len(free)), field] += 1e-6 * units
            slopes = (self._values(nudged) - self.columns[:, which]) / 1e-6
            for column, f in zip(slopes.T, which, strict=True):
                column *= sum(
                    t.count(f) * self._own[k] * self._rest(t, f) for t, k in terms if f in t
                )
            slopes = self._orthogonal(slopes * self.root)
            curvature = slopes.T @ slopes + self.error * np.eye(len(free))
            step = np.linalg.lstsq(curvature, self.residual @ slopes)[0]
            error, start = self.error, self.factors[which, field]
            self.factors[which, field] = start + units * step.clip(-0.5, 0.5)
            self._solve()
            if self.error > error:
                self.factors[which, field] = start
                self._solve()
            if self.error > 0.9 * error:
                break

    def _rest(self, term: tuple[int, ...], factor: int) -> Array:
        """A term's value without one of its factors."""
        others = [*term]
        others.remove(factor)
        rest: Array = self.columns[:, others].prod(axis=1)
        return rest
