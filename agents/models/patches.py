"""Local regression that is quick enough to plan on: fit at fixed centres, and blend the fits.

A query of ``LocalRegression`` solves a weighted least-squares problem, and a planner makes
thousands for one action. So, as in loess and in receptive-field weighted regression, the local
polynomials are fitted once, at centres spread over the data. One whose centre is at the squared
distance u errs by about u^(3/2), so they are averaged with the weights 1/u³.
"""

from typing import Self

import numpy as np

from motorlearn.agents.models.local import LocalRegression
from motorlearn.agents.models.plugged import PluggedRegressor
from motorlearn.arrays import Array, Data, Indices
from motorlearn.kernel import FAST_MATH, Kernel, jit

MOST_CENTRES = 256
_FAINT = 0.05  # of the nearest centre's weight. It is taken from all, which leaves only a few.
_FAINT_RATIO = _FAINT ** (1 / 3)
_TOUCHING = 1e-6  # a squared distance, in standard deviations


class Patchwork(PluggedRegressor):
    """``LocalRegression``, whose kernel blends its local fits."""

    regressor: LocalRegression

    def __init__(self, degree: int, robust: bool = True) -> None:
        super().__init__(LocalRegression(degree, warm_start=True, robust=robust))
        self._kernel: Kernel | None = None

    def fit(self, X: Array, Y: Array, weights: Array, tune: bool = True) -> Self:
        (self.regressor.fit if tune else self.regressor.refit)(X, Y, weights)
        self._kernel = None
        return self

    def kernel(self) -> Kernel:
        self._kernel = self._kernel or Kernel(_blend, self._parameters())
        return self._kernel

    def restore(self, data: Data) -> None:
        super().restore(data)
        self._kernel = None

    def _parameters(self) -> Array:
        local, X = self.regressor, self.regressor.memory()[0]
        gains = np.sqrt(local.metric_) * local.x_scaling_.gain
        centres = X[_spread_out(X * gains)]
        values, slopes, hessians = local.polynomials(centres)
        # Each polynomial about the origin, so that all have the same terms: 1, x, then xᵢxⱼ.
        bends = np.einsum("coij,cj->coi", hessians, centres)
        values = values - np.einsum("coi,ci->co", slopes - bends / 2, centres)
        first, second = np.tril_indices(X.shape[1] if local.degree == 2 else 0)
        products = hessians[..., first, second] / (1 + (first == second))
        terms = np.concatenate([values[..., None], slopes - bends, products], axis=2)
        head = [len(centres), terms.shape[2]]
        return np.concatenate([head, gains, (centres * gains).T.ravel(), terms.ravel()])


def _spread_out(points: Array) -> Indices:
    """The newest row, then again and again the farthest from those already chosen."""
    chosen, gaps = [len(points) - 1], np.full(len(points), np.inf)
    while True:
        offsets = points - points[chosen[-1]]
        gaps = np.minimum(gaps, np.einsum("ij,ij->i", offsets, offsets))
        if len(chosen) == MOST_CENTRES or gaps.max() < _TOUCHING:
            return np.array(chosen)
        chosen.append(int(gaps.argmax()))


@jit(fastmath=FAST_MATH)
def _blend(parameters: Array, x: Array, value: Array, jacobian: Array) -> None:
    """The parameters are (centres, terms), each input's gain, the centres times the gains
    (inputs, centres), and the polynomials (centres, outputs, terms).
    """
    count, size, d = int(parameters[0]), int(parameters[1]), len(x)
    work = np.empty(count + size + 2 * d + len(value) * size)
    _fill(parameters[2:], x, count, size, work, value, jacobian)


@jit(fastmath=FAST_MATH, _nrt=False)  # Counting references to slices would take most of the time.
def _fill(
    gains: Array, x: Array, count: int, size: int, work: Array, value: Array, jacobian: Array
) -> None:
    d, m = len(x), len(value)
    centres, polynomials = gains[d:], gains[d + d * count :]
    u, terms, pulls, mixed = work, work[count:], work[count + size :], work[count + size + 2 * d :]
    for c in range(count):
        u[c] = _TOUCHING
    terms[0], at = 1.0, 1 + d
    for i in range(d):
        row, z = centres[i * count :], x[i] * gains[i]
        for c in range(count):
            u[c] += (z - row[c]) * (z - row[c])
        terms[1 + i] = x[i]
        for j in range(i + 1 if size > 1 + d else 0):
            terms[at] = x[i] * x[j]
            at += 1
    nearest, least = 0, u[0]
    for c in range(count):
        if u[c] < least:
            nearest, least = c, u[c]

    for o in range(m):
        value[o] = 0.0
    for i in range(len(jacobian)):
        for j in range(d):
            jacobian[i, j] = 0.0
    for a in range(m * size if jacobian.size else 0):
        mixed[a] = 0.0
    for j in range(d):
        pulls[j] = 0.0
    total, reach = 0.0, least / _FAINT_RATIO
    for c in range(count):
        if not u[c] < reach:
            continue
        ratio = least / u[c]
        share = ratio * ratio * ratio
        weight = share - _FAINT
        total += weight
        for j in range(d if jacobian.size else 0):  # The weight's derivatives.
            row, z = centres[j * count :], x[j] * gains[j]
            pulls[d + j] = 6 * share * gains[j] * ((z - row[nearest]) / least - (z - row[c]) / u[c])
            pulls[j] += pulls[d + j]
        for o in range(m):
            polynomial, fitted = polynomials[(c * m + o) * size :], 0.0
            for a in range(size):
                fitted += polynomial[a] * terms[a]
            value[o] += weight * fitted
            if jacobian.size:
                into = mixed[o * size :]
                for a in range(size):
                    into[a] += weight * polynomial[a]
                for j in range(d):
                    jacobian[o, j] += pulls[d + j] * fitted
    for o in range(m):
        value[o] /= total
    for o in range(len(jacobian)):
        at = o * size + 1 + d
        for i in range(d):
            jacobian[o, i] += mixed[o * size + 1 + i] - pulls[i] * value[o]
            for j in range(i + 1 if size > 1 + d else 0):
                jacobian[o, i] += mixed[at] * x[j]
                jacobian[o, j] += mixed[at] * x[i]
                at += 1
        for i in range(d):
            jacobian[o, i] /= total
