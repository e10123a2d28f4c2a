"""Interpolation and regression with the six radial bases of the thesis (2.2.1)."""

import math
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import lapack

from motorlearn.agents.models.features import Features, cover, monomials, sample
from motorlearn.agents.models.metric_rules import best_multiple
from motorlearn.agents.models.network import (
    GAUSSIAN,
    INVERSE_MULTIQUADRIC,
    MULTIQUADRIC,
    Network,
    responses,
)
from motorlearn.agents.models.network_estimator import (
    DEFAULT_CENTRES,
    MOST_CENTRES,
    NetworkEstimator,
)
from motorlearn.agents.models.posterior import Posterior, smooth
from motorlearn.arrays import Array, Indices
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
    ) -> None:
        self.basis = basis
        self.smoothing = smoothing
        self.width = width
        self.degree = degree
        self.order = order
        self.centers = centers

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

        The shape is (rows, outputs, fitted rows). Rows of weight 0 are not among those fitted.
        """
        Z, data = self._queries(X), self.x_scaling_.apply(self._X)
        weights = self._relative(self._weights)
        with one_thread():
            kernels = [fit.influence(Z, data, weights) for fit in self._posteriors]
        return self._shaped(np.stack(kernels, axis=1))

    def _fit(self, X: Array, Y: Array, weights: Array) -> None:
        Z, targets, weights = self._keep(X, Y, weights)
        basis, degree = self._checked_basis()
        smoothing = self.smoothing
        if smoothing is not None:
            smoothing = check_number("smoothing", smoothing, 0.0) / self._unit_weight
        centres, count = self._checked_centres()
        varying = int(np.count_nonzero(self.x_scaling_.gain))
        if count is None:
            count = self._default_count(Z)
        elif count < (terms := math.comb(varying + degree, degree)):
            raise ValueError(f"A tail of degree {degree} needs {terms} centers, not {count}.")

        def features(k: float, Z: Array) -> Features:
            choose = partial(Features.conditioned, basis, k * np.eye(Z.shape[1]), degree=degree)
            return (
                cover(partial(choose, most=count), Z, count) if centres is None else choose(centres)
            )

        def fit(k: float, rows: Indices) -> tuple[list[Posterior], float]:
            return smooth(features(k, Z[rows]), Z[rows], targets[rows], weights[rows], smoothing)

        if self.width is None and basis <= 0:
            self._adopt(_best_width(fit, len(Z), unit=1 / np.sqrt(2 * max(varying, 1))))
            return
        width = 1.0 if self.width is None else check_number("width", self.width, 1e-6, 1e6)
        chosen = features(1 / width, Z)
        self._later = partial(smooth, chosen, Z, targets, weights, smoothing)
        if smoothing is not None and centres is None and len(chosen.centres) == len(Z):
            self.__dict__.pop("_posteriors", None)
            self._install(_solve_square(chosen, Z, targets, smoothing / weights))
        else:
            self._adopt(self._later()[0])

    @cached_property
    def _posteriors(self) -> list[Posterior]:  # type: ignore[override]
        """Found on first use after a square solve, since they cost far more than the networks."""
        with one_thread():
            return self._later()[0]

    def _update(self, X: Array, Y: Array, weights: Array) -> None:
        self._fit(*self._joined(X, Y, weights))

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


def _best_width(
    fit: Callable[[float, Indices], tuple[list[Posterior], float]], rows: int, unit: float
) -> list[Posterior]:
    """The fit to all rows at the inverse width, near ``unit``, that cross-validates best."""
    k = unit * best_multiple(lambda k: fit(k * unit, sample(rows, _SEARCH_ROWS))[1])
    fits, score = fit(k, np.arange(rows))
    # All the rows may resolve more than the sample did, and so need a narrower basis.
    while rows > _SEARCH_ROWS:
        narrower, new_score = fit(k := 2 * k, np.arange(rows))
        if not new_score < score - 0.01:
            break
        fits, score = narrower, new_score
    return fits


def _solve_square(features: Features, Z: Array, targets: Array, ridge: Array) -> list[Network]:
    """Solve eq. 2.1 and 2.2 as they stand, when the centres are the rows in another order."""
    basis, metric, centres, rows = features.basis, features.metric, features.centres, len(Z)
    order = np.lexsort(Z.T)[np.argsort(np.lexsort(centres.T))]
    tail = monomials(centres, features.factors) @ features.tail
    corner = np.zeros((features.free, features.free))
    system = np.block([[responses(basis, metric, centres, centres), tail], [tail.T, corner]])
    system[np.diag_indices(rows)] += ridge[order]
    sides = np.pad(targets[order], ((0, features.free), (0, 0)))
    solution = lapack.dgesv(system.T, sides, overwrite_a=1)[2]
    return [
        Network(basis, metric, centres, own[:rows], features.factors, features.tail @ own[rows:])
        for own in solution.T
    ]
