"""A chain's rigid-body dynamics, with its geometry learned as well as its masses.

There are 19 numbers a link: its joint's axis and position, its mass and moments, a rotor inertia,
and viscous and dry friction. Gravity is fitted too and, unless they are known, the order of the
joints and each control's gain on each joint.
"""

import copy
import math
from typing import Self

import numpy as np

from motorlearn.agents.dynamics.newton_euler import (
    DRY,
    FIELDS,
    MOMENTS,
    POSITION,
    ROTOR,
    VISCOUS,
    add_chain,
)
from motorlearn.agents.dynamics.rigid_algebra import SLIP_SPEED
from motorlearn.agents.dynamics.rigid_design import forward, torque_design
from motorlearn.agents.dynamics.rigid_fit import (
    SEEN_NUMBERS,
    Fit,
    Frame,
    Posterior,
    Prior,
    parts,
    squared,
)
from motorlearn.agents.dynamics.rigid_search import Search
from motorlearn.arrays import Array, Data
from motorlearn.kernel import Kernel

STILL = 0.03  # of the largest joint's accelerations
EXACT = 2e-3  # With errors under this share of the accelerations, no better chain is sought.
CLOSE = 0.1  # Under this share, the order of the joints is probably right.
AMPLE_ROWS = 300  # More than this many make a search no longer.
MOST_ROUNDS = 3  # in one search, for each fruitless one that is allowed


def chain_data(numbers: Array, fixed: Array, least_inertia: float, roots: Array) -> Data:
    """What ``Chain.restore`` takes, for links that were found elsewhere, from the base out."""
    return {
        "kind": "chain",
        "order": np.arange(len(fixed)),
        "numbers": numbers,
        "fixed": fixed,
        "least_inertia": least_inertia,
        "units": np.ones(len(numbers)),
        "covariance": None,
        "roots": roots,
        "search": (0, AMPLE_ROWS, np.inf, float(len(fixed))),  # The search has been done.
    }


class Chain:
    """Rigid links by the Newton–Euler equations. See ``RigidBody`` for the arguments.

    Attributes:
        order: The joints from the base out.
        weights: Corrections to the fitted numbers, in units of their sizes, for a caller to find.
        covariance: The weights', if it is known.
    """

    _frame: Frame

    def __init__(
        self, angles: int, sliders: int, controls: int, driven: tuple[int, ...] | None
    ) -> None:
        self.angles, self.joints, self.controls = angles, angles + sliders, controls
        self.driven = driven
        # The inputs list angles before sliders, so a description cannot say how they alternate.
        self._ordered = self.joints == 1 or (driven is not None and not (angles and sliders))
        self.order = np.arange(self.joints)
        self.weights = np.zeros(3 + self.joints * (FIELDS + controls))
        self.is_friction = np.zeros(len(self.weights), dtype=bool)  # A correction has either sign.
        self.covariance: Array | None = None
        self._roots: Array | None = None
        self._rounds, self._rows, self._noise = 0, 0, np.inf  # as of the last search
        self._fruitless = 0.0  # rounds that have found nothing, fading as the data change

    @property
    def complexity(self) -> int:
        """About how many numbers the data determine."""
        return self.joints * (SEEN_NUMBERS + self.controls * (self.driven is None))

    def fit(self, X: Array, Y: Array, weights: Array, tune: bool = True) -> None:
        """Refine the last fit. With ``tune``, or the first time, look for a better one too."""
        prior = self._calibrate(X, Y, weights)
        posterior, best = Posterior(self._frame, prior, X, Y, weights), None
        with np.errstate(all="ignore"):  # A wild guess may overflow, and then loses.
            if self._roots is not None:
                best = posterior.descend(Fit(self.order, self._roots), 20 if tune else 6)
            if best is None or tune:
                best = self._search(posterior, best)
        self.order, self._roots = best.order, best.roots
        self._numbers, self.weights = squared(best.roots, self.joints)[0], 0 * self.weights
        self._units = prior.sizes.copy()
        parts(self._units, self.joints)[1][:, MOMENTS:] **= 2
        self.covariance = posterior.covariance(best) / np.outer(self._units, self._units)
        parts(self._units, self.joints)[2][:] *= self.driven is None

    def design(self, X: Array, accelerations: Array) -> Array:
        """The torques' derivatives by the weights, (rows, joints, weights)."""
        X, accelerations = np.ascontiguousarray(X), np.ascontiguousarray(accelerations)
        return torque_design(self._pack(), X, accelerations) * self._units

    def slopes(self, X: Array) -> Array:
        """The accelerations' derivatives by the weights, (rows, joints, weights)."""
        accelerations, inverses = forward(self._pack(), np.ascontiguousarray(X), self.joints)
        slopes: Array = -inverses @ self.design(X, accelerations)
        return slopes

    def addend(self) -> Kernel:
        """A kernel that adds to its outputs."""
        return Kernel(add_chain, self._pack())

    def softened(self, slip: float) -> Self:
        """A copy whose dry friction changes sign over at least this speed."""
        other, fixed = copy.copy(self), self._frame.fixed.copy()
        fixed[:, 1] *= max(slip / SLIP_SPEED, 1.0)
        other._frame = self._frame._replace(fixed=fixed)
        return other

    def to_data(self) -> Data:
        return {
            "kind": "chain",
            "order": self.order,
            "numbers": self._corrected(),
            "fixed": self._frame.fixed,
            "least_inertia": self._frame.least_inertia,
            "units": self._units,
            "covariance": self.covariance,
            "roots": self._roots,
            "search": (self._rounds, self._rows, self._noise, self._fruitless),
        }

    def restore(self, data: Data) -> None:
        self.order, self._numbers, self._units = data["order"], data["numbers"], data["units"]
        self._frame = Frame(self.angles, data["fixed"], data["least_inertia"])
        self.covariance, self._roots = data["covariance"], data["roots"]
        self._rounds, self._rows, self._noise, self._fruitless = data["search"]
        # Compiled code checks no index.
        fits = self._numbers.shape == self.weights.shape and data["fixed"].shape == (self.joints, 4)
        joints = list(range(self.joints))
        if not (fits and sorted(self.order) == joints == data["fixed"][:, 0].tolist()):
            raise ValueError(
                f"The saved chain is not one of {self.joints} joints and these controls."
            )

    def _corrected(self) -> Array:
        numbers = self._numbers + self._units * self.weights
        friction = parts(numbers, self.joints)[1][:, VISCOUS:]
        friction[:] = np.maximum(friction, 0)  # It never adds energy.
        return numbers

    def _pack(self) -> Array:
        return self._frame.pack(self.order, self._corrected())

    def _calibrate(self, X: Array, Y: Array, weights: Array) -> Prior:
        """Take every scale from the data, so that units do not matter. Lengths are in links."""
        angles, joints, controls = self.angles, self.joints, X[:, -self.controls :]

        def rms(values: Array) -> Array:
            sizes = np.sqrt(weights @ values**2 / weights.sum())
            return np.where(sizes > 1e-100, sizes, 1.0)

        spread = rms(Y)
        if Y[:, :angles].any():  # A joint that has hardly moved is judged by those that have.
            turning = spread[:angles] * Y[:, :angles].any(axis=0)
            spread[:angles] = np.maximum(turning, STILL * turning.max())
        typical = np.exp(np.log(spread[:angles]).mean()) if angles else 1.0
        lever = np.where(np.arange(joints) < angles, 1.0, spread / typical)  # in a joint's units
        inertia, gains = np.ones(joints), None
        if self.driven is not None:
            gains = np.eye(joints)[:, self.driven]
            varying = rms(controls - 0.9 * controls.mean(axis=0))  # The rest may hold up a weight.
            ratios = varying * (lever**2 / spread)[[*self.driven]]
            inertia[:] = np.exp(np.log(ratios).mean())
            inertia[[*self.driven]] = ratios

        sizes = np.ones(len(self.weights))
        up, links, gain_sizes = parts(sizes, joints)
        up *= typical
        links[:, :POSITION] /= lever[:, None]
        links[:, MOMENTS:] *= np.sqrt(inertia)[:, None]
        links[:, ROTOR:DRY] *= [0.5, 1] / lever[:, None]
        links[:, DRY] /= np.sqrt(lever)
        gain_sizes *= (spread / lever**2)[:, None] / rms(controls)

        if self._roots is None:  # The zeros are the mean posture, where a change of order is mild.
            mean = X.mean(axis=0)
            turn = np.arctan2(mean[angles : 2 * angles], mean[:angles])
            zeros = np.zeros((joints, 2))
            zeros[:angles] = np.column_stack([np.cos(turn), np.sin(turn)])
            zeros[angles:, 0] = mean[2 * angles : angles + joints]
        else:
            zeros = self._frame.fixed[:, 2:]
        fixed = np.column_stack([np.arange(joints), SLIP_SPEED * lever, zeros])
        self._frame = Frame(angles, fixed, 1e-7 * float((inertia / lever**2).min()))
        # Sliders mostly carry the rest, as a cart or a gantry does.
        return Prior(sizes, spread, gains, np.roll(np.arange(joints), -angles))

    def _search(self, posterior: Posterior, best: Fit | None) -> Fit:
        """Race guesses until the fit is exact, or enough rounds have found nothing."""
        rows, search = posterior.rows, None
        if best is not None:  # More rows, or rows that fit worse, outdate the earlier rounds.
            self._fruitless *= min(self._rows / rows, 1) / (1 + (best.noise > 2 * self._noise))
        # More joints, and an unknown order, hide the best chain. More rows make it worth finding.
        choices = self.joints * (1 if self._ordered else self.joints)
        patience = math.ceil(choices * min(rows / AMPLE_ROWS, 1))
        for _ in range(MOST_ROUNDS * patience):
            if best is not None and (best.noise < EXACT or self._fruitless >= patience):
                break
            search = search or Search(posterior, self._ordered, best, self._rounds)
            winner = search.race(fresh=self._rounds % 2 == 0)
            close = best is not None and best.noise < CLOSE and not self._ordered
            self._rounds += 1
            self._fruitless += self.joints / 2 if close else 1
            if winner is not None:
                rival = posterior.descend(winner, 20)
                # A find takes a twentieth off the errors, and is more than chance.
                if best is None or rival.loss < best.loss - 0.05 * posterior.Y.size - 3:
                    self._fruitless = max(self._fruitless - 2, 0) / 2
                best = min(best or rival, rival, key=lambda fit: fit.loss)
        assert best is not None
        self._rows, self._noise = rows, best.noise
        return best
