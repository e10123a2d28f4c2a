"""The most probable numbers of a chain near a guess, by Levenberg–Marquardt.

The loss is minus the log posterior, with the covariance C of the accelerations' errors profiled
out: ½·rows·log det C + ½·|roots / sizes|², and weak priors on C and on the joints' order.
It is minimised over square roots: a link's moments are L·Lᵀ, and its rotor inertia and frictions
are squares. So every chain tried could be built, and its inertia is positive in every posture.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from motorlearn.agents.dynamics.newton_euler import FIELDS, MOMENTS, POSITION
from motorlearn.agents.dynamics.rigid_design import forward, torque_design
from motorlearn.arrays import Array, Indices

LEAST_NOISE = 1e-4  # of each joint's accelerations
USUAL_NOISE = 0.2  # Its prior size. Without one, a few rows would be put down to noise.
SEEN_NUMBERS = 8  # about how many combinations of a link's numbers its motion shows
SHARED_NOISE = 0.05  # of the joints' mean variance is added to each, so none is fitted alone
OTHER_ORDER = 4.0  # the log odds against any order of joints but the likeliest
SETTLED = 0.002  # A step that gains less log probability than this for each row is the last.

# A link's fields from MOMENTS on are ½·rootsᵀ·_SQUARES·roots.
_ROWS, _COLUMNS = np.tril_indices(4)
_SQUARES = np.zeros((FIELDS - MOMENTS,) * 3)
_SQUARES[:10, :10, :10] = (
    (_ROWS[:, None, None] == _ROWS[:, None])
    & (_COLUMNS[:, None, None] == _ROWS)
    & (_COLUMNS[:, None] == _COLUMNS)
)
_SQUARES[range(10, 13), range(10, 13), range(10, 13)] = 1
_SQUARES += _SQUARES.transpose(0, 2, 1).copy()


def parts(numbers: Array, joints: int) -> tuple[Array, Array, Array]:
    """Views of the upward acceleration, the joints' fields, and the joints' gains."""
    end = 3 + joints * FIELDS
    return numbers[:3], numbers[3:end].reshape(joints, FIELDS), numbers[end:].reshape(joints, -1)


def squared(roots: Array, joints: int) -> tuple[Array, Array]:
    """The numbers of these roots, and the derivatives of each link's squares by its roots."""
    numbers = roots.copy()
    fields = parts(numbers, joints)[1][:, MOMENTS:]
    slopes = (fields @ _SQUARES.reshape(-1, len(_SQUARES)).T).reshape(*fields.shape, -1)
    fields[:] = (slopes @ fields[:, :, None])[:, :, 0] / 2
    return numbers, slopes


class Frame(NamedTuple):
    """What a fit leaves alone. ``fixed`` is each joint's row of a packed chain from JOINT on."""

    angles: int
    fixed: Array
    least_inertia: float

    def pack(self, order: Indices, numbers: Array) -> Array:
        """The chain as kernels read it. ``order`` lists the joints from the base out."""
        up, links, gains = parts(numbers, len(order))
        rows = np.concatenate([links, self.fixed], axis=1)
        _normalise(rows[: self.angles, :POSITION])
        header = self.angles, self.least_inertia
        return np.concatenate([header, up, rows[order].ravel(), gains[order].ravel()])


class Prior(NamedTuple):
    """What is believed of a chain before it is fitted.

    Attributes:
        sizes: The typical size of each root.
        spread: That of each joint's acceleration.
        gains: Each control's on each joint, if they are known.
        order: The likeliest order of the joints, from the base out.
    """

    sizes: Array
    spread: Array
    gains: Array | None
    order: Indices


class Fit(NamedTuple):
    """A chain on its way down. ``noise`` is its RMS error, as a share of the accelerations."""

    order: Indices
    roots: Array
    loss: float = np.inf
    noise: float = np.inf
    damping: float = 1.0
    settled: bool = False


class _Point(NamedTuple):
    roots: Array
    loss: float
    variance: float
    chain: Array
    slopes: Array
    predicted: Array
    inverses: Array
    errors: Array
    factor: Array
    scores: Array


class Posterior:
    """The probability of chains, given rows of these precisions."""

    def __init__(self, frame: Frame, prior: Prior, X: Array, Y: Array, weights: Array) -> None:
        self.frame, self.prior, self.X, self.Y, self.weights = frame, prior, X, Y, weights
        self.rows, self.joints = Y.shape
        self.scale = np.sqrt(weights / weights.mean())[:, None] / prior.spread
        self._spare = max(self.rows - SEEN_NUMBERS, self.rows / 4)  # degrees of freedom
        self._gains = slice(3 + self.joints * FIELDS, None)
        self._free = len(prior.sizes) if prior.gains is None else self._gains.start
        self._sizes, self._eye = prior.sizes[: self._free], np.eye(self.joints)

    def descend(self, fit: Fit, iterations: int) -> Fit:
        """The fit after at most this many steps."""
        point, damping, settled = self._evaluate(fit.order, fit.roots), fit.damping, False
        for _ in range(iterations if np.isfinite(point.loss) else 0):
            curvature, gradient = self._expand(point)
            diagonal, before = curvature.diagonal().copy(), point.loss
            for _ in range(8):
                np.fill_diagonal(curvature, diagonal + 1 + damping * self.rows)
                _, step, failed = lapack.dposv(curvature, gradient)
                roots = point.roots.copy()
                roots[: self._free] -= step * self._sizes
                if not failed and (trial := self._evaluate(fit.order, roots)).loss < before:
                    point, damping = trial, damping / 4
                    break
                damping *= 4
            if settled := bool(before - point.loss < SETTLED * self.rows):
                break
        return Fit(fit.order, point.roots, point.loss, point.variance**0.5, damping, settled)

    def covariance(self, fit: Fit) -> Array:
        """Of the numbers, by Laplace's approximation. Roots would hide the doubt of one near 0."""
        sizes = self.prior.sizes.copy()
        parts(sizes, self.joints)[1][:, MOMENTS:] **= 2
        sizes[self._free :] = 0
        design = self._whitened(self._evaluate(fit.order, fit.roots))[0] * sizes
        precision = design.T @ design
        precision += np.diag(1 + 1e-12 * precision.diagonal())
        root = lapack.dtrtri(lapack.dpotrf(precision)[0])[0] * sizes[:, None]
        covariance: Array = root @ root.T
        return covariance

    def _evaluate(self, order: Indices, roots: Array) -> _Point:
        roots, scores = roots.copy(), np.zeros(len(roots))
        links = parts(roots, self.joints)[1]
        _normalise(links[: self.frame.angles, :POSITION])
        if self.prior.gains is None:  # Scaling gains and masses alike changes no motion.
            gains = roots[self._gains] / self.prior.sizes[self._gains]
            excess = np.sqrt(gains @ gains * self.joints / len(gains))
            roots[self._gains] /= excess
            links[:, MOMENTS:] /= np.sqrt(excess)
        scores[: self._gains.start] = (roots / self.prior.sizes)[: self._gains.start]
        parts(scores, self.joints)[1][: self.frame.angles, :POSITION] = 0

        numbers, slopes = squared(roots, self.joints)
        chain = self.frame.pack(order, numbers)
        predicted, inverses = forward(chain, self.X, self.joints)
        errors = (predicted - self.Y) * self.scale
        covariance = errors.T @ errors / self._spare
        variance = float(covariance.trace()) / self.joints
        covariance += (SHARED_NOISE * variance + LEAST_NOISE**2) * self._eye
        factor, loss = lapack.dpotrf(covariance, lower=True)[0], np.inf
        if np.isfinite(variance):
            loss = self._spare * np.log(factor.diagonal()).sum() + scores @ scores / 2
            loss += self.joints * variance / (2 * USUAL_NOISE**2)
            loss += OTHER_ORDER * (order != self.prior.order).any()
        return _Point(
            roots, loss, variance, chain, slopes, predicted, inverses, errors, factor, scores
        )

    def _whitened(self, point: _Point) -> tuple[Array, Array]:
        """Minus the errors' derivatives by the numbers, and the errors, at unit variance."""
        inverse = lapack.dtrtri(point.factor, lower=True)[0]
        precision = inverse.T @ inverse
        precision += SHARED_NOISE * precision.trace() / self.joints * self._eye
        precision += self._eye / (self._spare * USUAL_NOISE**2)
        whitener = lapack.dpotrf(precision)[0]
        by_torque = (whitener * self.scale[:, None, :]) @ point.inverses
        design = by_torque @ torque_design(point.chain, self.X, point.predicted)
        return design.reshape(point.errors.size, -1), (point.errors @ whitener.T).ravel()

    def _expand(self, point: _Point) -> tuple[Array, Array]:
        """The data's Gauss–Newton curvature and the loss's gradient, by roots / sizes."""
        design, errors = self._whitened(point)
        design = design[:, : self._free]
        system = np.vstack([design.T @ design, -errors @ design])
        for matrix in (system, system[:-1].T):  # The chain rule, on the right and on the left.
            links = matrix[:, 3 : self._gains.start].reshape(-1, self.joints, FIELDS, copy=False)
            fields = links[..., MOMENTS:].transpose(1, 0, 2)
            fields[:] = fields @ point.slopes
            matrix *= self._sizes
        curvature, gains = system[:-1], self._gains
        if self.prior.gains is None:  # The gains keep their length.
            along = point.roots[gains] / self._sizes[gains]
            curvature[gains, gains] += (1e4 + curvature.diagonal().mean()) * np.outer(along, along)
        return curvature, system[-1] + point.scores[: self._free]


def _normalise(axes: Array) -> None:
    axes /= np.sqrt((axes * axes).sum(axis=1, keepdims=True))
