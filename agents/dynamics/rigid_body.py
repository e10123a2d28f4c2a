"""Rigid links, and a network for what they miss: the model of ``lagrangian`` and of ``fit``."""

import copy
import inspect
import types
from collections.abc import Callable
from functools import cache
from typing import Any, Protocol, Self

import numba
import numpy as np

from motorlearn.agents.dynamics.rigid_algebra import MAX_JOINTS, jit_rigid
from motorlearn.agents.dynamics.rigid_chain import Chain
from motorlearn.agents.dynamics.rigid_series import LONGEST_SERIES, Series
from motorlearn.agents.planning.dynamics import evaluate
from motorlearn.arrays import Array, Data
from motorlearn.kernel import Kernel, jit
from motorlearn.options import check_count


class Residual(Protocol):
    """A regressor with ``RigidBody``'s inputs and methods."""

    @property
    def noise(self) -> Array:
        """The standard deviation of each output that it leaves unexplained."""

    def fit(self, X: Array, Y: Array, weights: Array, tune: bool = True) -> Self: ...

    def uncertainty(self, X: Array) -> Array: ...

    def kernel(self) -> Kernel: ...

    def to_data(self) -> Data: ...

    def restore(self, data: Data) -> None: ...


class RigidBody:
    """Regresses a chain's accelerations on (cos q, sin q, sliders' positions, speeds, controls).

    Speeds and accelerations list the angles' and then the sliders'. Zeros, directions and the
    sliders' units are free.

    Args:
        angles, sliders, controls: How many there are of each.
        driven: The joint that each control is the torque or force of. The angles, or the sliders,
            must then run from the base out. With None, the gains and the order are learned.
        residual: Makes the network for what rigid links miss, if there may be one.
        series: Whether a few revolute joints with known torques are fitted as a Fourier series,
            from which a caller can drop terms. Otherwise the links are a Newton–Euler chain.

    Attributes:
        links: The rigid part.
        network: The residual, while the errors call for one.
    """

    def __init__(
        self,
        angles: int,
        sliders: int,
        controls: int,
        driven: tuple[int, ...] | None = None,
        residual: Callable[[], Residual] | None = None,
        *,
        series: bool = False,
    ) -> None:
        self.joints = check_count("angles", angles) + check_count("sliders", sliders)
        check_count("The number of joints", self.joints, 1, MAX_JOINTS)
        check_count("controls", controls, 1)
        if driven is not None and not len(driven) == controls == len(
            {*driven} & {*range(self.joints)}
        ):
            raise ValueError(
                f"driven must name a different one of {self.joints} joints for each of {controls} "
                f"controls, not {driven}."
            )
        self.angles, self.sliders, self.controls, self.driven = angles, sliders, controls, driven
        self._make_network = residual
        self._series = series and not sliders and angles <= LONGEST_SERIES
        self.links = self._unfitted(self._series)
        self.network: Residual | None = None

    def fit(self, X: Array, Y: Array, weights: Array, tune: bool = True) -> Self:
        """Fit to rows of these precisions. Without ``tune``, only refine the last fit."""
        X, Y = self._checked(X), np.ascontiguousarray(Y, dtype=float)
        if Y.shape != (len(X), self.joints) or weights.shape != (len(X),):
            raise ValueError(f"Each row needs {self.joints} accelerations and one weight.")
        if not (np.isfinite(np.column_stack([X, Y, weights])).all() and weights.any()):
            raise ValueError("A rigid body needs finite rows, and some weight on them.")
        if weights.min() < 0:
            raise ValueError("A row's weight cannot be negative.")
        if isinstance(self.links, Series) and not self._series:  # as it was saved
            self.links = self._unfitted(series=False)
        if not weights.all():
            X, Y, weights = (values[weights > 0] for values in (X, Y, weights))
        self.links.fit(X, Y, weights, tune)
        if self._make_network is not None:
            self._fit_network(self._make_network, X, Y, weights, tune)
        return self

    def uncertainty(self, X: Array) -> Array:
        """The standard deviation of each acceleration, (rows, joints)."""
        X = self._checked(X)
        if self.links.covariance is None:
            return np.full((len(X), self.joints), np.inf)
        slopes = self.links.slopes(X)
        variances = np.maximum(((slopes @ self.links.covariance) * slopes).sum(axis=2), 0)
        if self.network is not None:
            variances += self.network.uncertainty(X) ** 2
        deviations: Array = np.sqrt(variances)
        return deviations

    def kernel(self) -> Kernel:
        links = self.links.addend()
        rest = Kernel(_zero, np.empty(0)) if self.network is None else self.network.kernel()
        parameters = np.concatenate([[len(links.parameters)], links.parameters, rest.parameters])
        return Kernel(_summed(rest.function, links.function), parameters, rest.differentiable)

    def softened(self, slip: float) -> Self:
        """A copy whose dry friction changes sign over at least this speed, if it is a chain."""
        other = copy.copy(self)
        if isinstance(self.links, Chain):
            other.links = self.links.softened(slip)
        return other

    def to_data(self) -> Data:
        return {"links": self.links.to_data(), "network": self.network and self.network.to_data()}

    def restore(self, data: Data) -> None:
        self.links, self.network = self._unfitted(data["links"]["kind"] == "series"), None
        self.links.restore(data["links"])
        if data["network"] is not None:
            if self._make_network is None:
                raise ValueError("The saved model has a residual network, and this one may not.")
            self.network = self._make_network()
            self.network.restore(data["network"])

    def _unfitted(self, series: bool) -> Series | Chain:
        if series and self.driven is not None:
            return Series(self.joints, self.driven)
        return Chain(self.angles, self.sliders, self.controls, self.driven)

    def _checked(self, X: Array) -> Array:
        width = self.angles + 2 * self.joints + self.controls
        if X.ndim != 2 or X.shape[1] != width:
            raise ValueError(f"This rigid body's inputs are (rows, {width}), not {X.shape}.")
        return np.ascontiguousarray(X, dtype=float)

    def _fit_network(
        self, make: Callable[[], Residual], X: Array, Y: Array, weights: Array, tune: bool
    ) -> None:
        """Keep a residual network only if errors are large enough to matter, and not just noise."""
        network, self.network = self.network, None
        errors, weights = Y - evaluate(self.kernel(), X, self.joints), weights / weights.mean()
        units = weights @ Y**2 + 1e-100  # Each slider has its own.
        units[: self.angles] = units[: self.angles].sum() / max(self.angles, 1)
        variance = np.mean(weights @ errors**2 / units)
        enough = errors.size > 3 * self.links.complexity + 20
        if enough and variance > 2e-3**2 and (tune or network):
            network = (network or make()).fit(X, errors, weights, tune)
            if np.mean(len(X) * network.noise**2 / units) < 0.6 * variance:
                self.network = network


@jit(_nrt=False, forceinline=True)
def _zero(parameters: Array, x: Array, value: Array, jacobian: Array) -> None:
    for i in range(len(value)):
        value[i] = 0.0
    for i in range(len(jacobian)):
        for d in range(len(x)):
            jacobian[i, d] = 0.0


_fill = _add = _zero  # `_summed` binds these names afresh for each pair of kernels.


def _sum(parameters: Array, x: Array, value: Array, jacobian: Array) -> None:
    split = 1 + int(parameters[0])
    _fill(parameters[split:], x, value, jacobian)
    _add(parameters[1:split], x, value, jacobian)


@cache
def _summed(fill: Any, add: Any) -> Any:
    """The kernel that adds to any other. A closure would do, but numba cannot cache those."""
    function = types.FunctionType(_sum.__code__, globals() | {"_fill": fill, "_add": add})
    if not numba.extending.is_jitted(fill):
        return function
    function.__name__ = f"{fill.__qualname__}_{add.__qualname__}".replace("<locals>", "")
    return jit_rigid(inspect.getfile(fill.py_func))(function)
