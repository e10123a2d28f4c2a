"""Interpolation and regression with the six radial bases of the thesis (2.2.1)."""

import math
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from motorlearn.agents.models.features import Features, cover, distinct_rows, sample
from motorlearn.agents.models.held_out import Residuals, by_output
from motorlearn.agents.models.metric_rules import best_multiple
from motorlearn.agents.models.network import GAUSSIAN, INVERSE_MULTIQUADRIC, MULTIQUADRIC
from motorlearn.agents.models.network_estimator import (
    DEFAULT_CENTRES,
    MOST_CENTRES,
    NetworkEstimator,
)
from motorlearn.agents.models.outliers import HeldOut
from motorlearn.agents.models.posterior import Posterior, smooth
from motorlearn.agents.models.robust import table
from motorlearn.agents.models.square import Solution, solve_square
from motorlearn.arrays import Array, Indices, Mask
from motorlearn.kernel import one_thread
from motorlearn.options import check_choice, check_count, check_number

BASES = {
    "gaussian": GAUSSIAN,
    "multiquadric": MULTIQUADRIC,
    "inverse_multiquadric": INVERSE_MULTIQUADRIC,
    "thin_plate": 2,
    "cubic": 3,
    "linear": 1,
}
_HIGHEST_DEGREE = 5
_SEARCH_ROWS = 500


class RBF(NetworkEstimator):
    """Radial basis functions plus a polynomial tail with its side conditions (eq. 2.1 and 2.2).

    Distances are measured in standard deviations of each input.

    Args:
        basis: "cubic", "thin_plate", "linear", "gaussian", "multiquadric" or
            "inverse_multiquadric".
        smoothing: λ of eq. 2.3, where 0 interpolates. By default each output's is chosen by
            generalised cross-validation.
        width: c, for the last three bases. By default it is cross-validated.
        degree: The degree of the tail. By default 1, or more if the basis needs it.
        order: k, which makes the thin-plate spline r^(2k − d), times log r if d is even. By
            default it is r² log r for any number of inputs d.
        centers: The most centres, or the centres themselves. By default every distinct row is a
            centre, up to 1,000 of them, or up to 5,000 if ``smoothing`` is 0.
        robust: Whether outliers are set aside, which needs ``smoothing`` to be left to be chosen.
    """

    def __init__(
        self,
        basis: str = "cubic",
        *,
        smoothing: float | None = None,
        width: float | None = None,
        degree: int | None = None,
        order: int | None = None,
        centers: int | ArrayLike | None = None,
        robust: bool = True,
    ) -> None:
        self.basis = basis
        self.smoothing = smoothing
        self.width = width
        self.degree = degree
        self.order = order
        self.centers = centers
        self.robust = robust

    @property
    def smoothing_(self) -> Array:
        """Each output's λ, (outputs,)."""
        values = np.array([fit.noise for fit in self._posteriors])
        return self._shaped(values * self._unit_weight, axis=0)

    @property
    def width_(self) -> float:
        """c, in standard deviations of the inputs; 1 for a basis that has no width."""
        return float(1 / self._networks[0].metric[0, 0])

    def equivalent_kernel(self, X: ArrayLike) -> Array:
        """ψ of eq. 2.7 and 2.8: the weight of each fitted row in each prediction.

        The shape is (rows, outputs, fitted rows). Rows of weight 0 are not among those fitted, and
        outliers have a weight of 0.
        """
        Z, data = self._queries(X), self.x_scaling_.apply(self._X)
        weights = self._relative(self._weights)
        with one_thread():
            kernels = [fit.influence(Z, data, weights) for fit in self._posteriors]
        gaps = self._aside[:, -1].astype(int) - np.arange(len(self._aside))
        return self._shaped(np.insert(np.stack(kernels, axis=1), gaps, 0.0, axis=2))

    def _fit(self, X: Array, Y: Array, weights: Array) -> None:
        self._fit_table(table(X, Y, weights))

    def _update(self, X: Array, Y: Array, weights: Array) -> None:
        self._fit_table(self._all_rows(X, Y, weights))

    def _fit_table(self, rows: Array) -> None:
        self._fit_screened(rows, self._solve)
        del self._residuals

    def _screens(self) -> bool:
        return super()._screens() and self.smoothing is None

    def _held_out(self, rows: Array, fitted: Mask) -> HeldOut:
        if self._residuals and fitted.all() and len(rows) == len(self._X):
            return partial(by_output, self._residuals)
        return super()._held_out(rows, fitted)

    def _solve(self, X: Array, Y: Array, weights: Array) -> None:
        self._residuals: list[Residuals] = []  # A square solve gives them almost for nothing.
        Z, targets, weights = self._keep(X, Y, weights)
        basis, degree = self._checked_basis()
        smoothing = None
        if self.smoothing is not None:
            given = check_number("smoothing", self.smoothing, 0.0)
            smoothing = np.full(Y.shape[1], given / self._unit_weight)
        centres, count = self._checked_centres()
        varying = int(np.count_nonzero(self.x_scaling_.gain))
        if count is None:
            count = self._default_count(Z)
        elif count < (terms := math.comb(varying + degree, degree)):
            raise ValueError(f"A tail of degree {degree} needs {terms} centers, not {count}.")

        task = _Task(basis, degree, centres, count, Z, targets, weights, smoothing)
        if self.width is None and basis <= 0:
            self._adopt(task.best_width(unit=1 / np.sqrt(2 * max(varying, 1))))
            return
        k = 1.0 if self.width is None else 1 / check_number("width", self.width, 1e-6, 1e6)
        if solved := task.solve_square(k):
            self._install(solved.networks)
            self._deferred = task._replace(smoothing=solved.smoothing), k
            self._residuals = solved.residuals
            self.__dict__.pop("_posteriors", None)
        else:
            self._adopt(task.fit(k)[0])

    @cached_property
    def _posteriors(self) -> list[Posterior]:  # type: ignore[override]
        """Found on first use after a square solve, since they cost far more than the networks."""
        task, k = self._deferred
        with one_thread():
            return task.fit(k)[0]

    def _default_count(self, Z: Array) -> int:
        if self.smoothing != 0:
            return DEFAULT_CENTRES
        if len(Z) > MOST_CENTRES:
            raise ValueError(
                f"Interpolation takes at most {MOST_CENTRES:,} rows, not {len(Z):,}: "
                "set centers, or leave smoothing to be chosen."
            )
        return len(Z)

    def _checked_basis(self) -> tuple[int, int]:
        """The basis as networks number it, and the degree of the tail."""
        basis = BASES[check_choice("basis", self.basis, BASES)]
        if self.order is not None:
            if self.basis != "thin_plate":
                raise ValueError(f"Only the thin_plate basis has an order, not {self.basis}.")
            size = max(int(np.count_nonzero(self.x_scaling_.gain)), 1)
            basis = 2 * check_count("order", self.order, size // 2 + 1, size // 2 + 4) - size
        if self.width is not None and basis > 0:
            raise ValueError(f"The {self.basis} basis has no width.")
        least = max(basis // 2, 0)  # With less, the equations may be singular (Micchelli, 1986).
        degree = max(least, 1) if self.degree is None else self.degree
        return basis, self._checked_degree(degree, least, _HIGHEST_DEGREE)


class _Task(NamedTuple):
    """Scaled rows and checked settings: all that a fit needs but k, the inverse of the width."""

    basis: int
    degree: int
    centres: Array | None
    most: int  # centres
    Z: Array
    targets: Array
    weights: Array
    smoothing: Array | None  # λ of each output

    def fit(self, k: float, rows: Indices | slice = slice(None)) -> tuple[list[Posterior], float]:
        """Each output's fit to these rows, and the cross-validation score."""
        Z = self.Z[rows]
        choose = partial(Features.conditioned, self.basis, self._metric(k), degree=self.degree)
        if self.centres is None:
            features = cover(partial(choose, most=self.most), Z, self.most)
        else:
            features = choose(self.centres)
        return smooth(features, Z, self.targets[rows], self.weights[rows], self.smoothing)

    def solve_square(self, k: float) -> Solution | None:
        """The fit, if every row can be a centre."""
        if self.centres is not None or len(self.Z) > self.most:
            return None
        # Wide bases need few centres, so their features cross-validate sooner.
        if (self.basis <= 0 and self.smoothing is None) or len(distinct_rows(self.Z)) < len(self.Z):
            return None
        rows = self.Z, self.targets, self.weights
        smoothing = None if self.smoothing is None else float(self.smoothing[0])
        return solve_square(self.basis, self._metric(k), self.degree, *rows, smoothing)

    def best_width(self, unit: float) -> list[Posterior]:
        """The fit to all rows at the k, near ``unit``, that cross-validates best."""
        some = sample(len(self.Z), _SEARCH_ROWS)
        k = unit * best_multiple(lambda k: self.fit(k * unit, some)[1])
        fits, score = self.fit(k)
        # All the rows may resolve more than the sample did, and so need a narrower basis.
        while len(some) < len(self.Z):
            narrower, new_score = self.fit(k := 2 * k)
            if not new_score < score - 0.01:
                break
            fits, score = narrower, new_score
        return fits

    def _metric(self, k: float) -> Array:
        return k * np.eye(self.Z.shape[1])
