"""The adapter that makes a regressor of rates into dynamics."""

from typing import Protocol, Self

import numpy as np

from motorlearn.agents.planning.dynamics import CHANGE, Form, KernelDynamics, encode, evaluate
from motorlearn.arrays import Array, Data, Indices
from motorlearn.kernel import Kernel

# A step that turns a joint by more than this, in rad, tells less about any one instant.
LONG_STEP = 0.15
LONG_NOISY_STEP = 0.25  # the same, where differences of angles make every step noisy


class RateModel(Protocol):
    """Regresses the accelerations, and the rates of other entries, on (cos q, sin q, rest, u)."""

    def fit(self, X: Array, Y: Array, weights: Array, tune: bool = True) -> Self:
        """Fit to rows of these precisions. Without ``tune`` it may keep its hyperparameters."""

    def uncertainty(self, X: Array) -> Array: ...

    def kernel(self) -> Kernel: ...

    def to_data(self) -> Data: ...

    def restore(self, data: Data) -> None: ...


class MotionModel:
    """Learns steps as rates, which it integrates as ``form`` says. No angle may wrap in a step."""

    def __init__(self, regressor: RateModel, form: Form) -> None:
        self.regressor, self.form = regressor, form
        self.fitted, self.long_step = False, LONG_STEP

    def fit(
        self,
        states: Array,
        controls: Array,
        next_states: Array,
        weights: Array | None = None,
        tune: bool = True,
    ) -> Self:
        """Fit to transitions of these precisions. ``tune=False`` is for a cheap update."""
        inputs, means = self._mid_step(states, controls, next_states)
        weights = (1.0 if weights is None else weights) * self.precisions(states, next_states)
        if self.form.value == CHANGE or self.form.euler == 1:
            self.regressor.fit(inputs, means, weights, tune)
            self.fitted = True
            return self
        # A step's mean rate differs from that at mid-step by O(dt²). Defect correction: the model's
        # own steps show by how much, and the better the model, the better they do.
        if not self.fitted:
            self.regressor.fit(inputs, means, weights)
            self.fitted = True
        for tuning in (True, False) if tune else (False,):
            defects = self._defects(states, controls, means)
            self.regressor.fit(inputs, means - defects, weights, tuning)
        return self

    def dynamics(self, bounds: Array | None = None, drive: Array | None = None) -> KernelDynamics:
        """The present fit, for planners. See ``KernelDynamics`` for the options."""
        return KernelDynamics(self.regressor.kernel(), self.form, bounds, drive)

    def uncertainty(self, states: Array, controls: Array) -> Array:
        """The standard deviation of each entry of the next state, to first order in the step."""
        deviations, points = np.zeros(states.shape), np.column_stack([states, controls])
        rates = self.regressor.uncertainty(encode(points, self.form.angles))
        deviations[:, self.rated(states.shape[1])] = rates * self.form.dt
        return deviations

    def rated(self, size: int) -> Indices:
        """The entries, of a state of this size, whose rates the regressor gives."""
        leading = self.form.leading
        return np.append(np.arange(leading), np.arange(leading + self._joints(size), size))

    def precisions(self, states: Array, next_states: Array) -> Array:
        """How much each step tells about the rates within it."""
        if self.form.value == CHANGE or self.form.euler == 1:
            return np.ones(len(states))
        turns = np.abs(next_states - states)[:, self.form.leading : self.form.angles]
        precisions: Array = 1 / (1 + (turns.max(axis=1, initial=0) / self.long_step) ** 4) ** 2
        return precisions

    def to_data(self) -> Data:
        return {"regressor": self.regressor.to_data() if self.fitted else None}

    def restore(self, data: Data) -> None:
        self.fitted = data["regressor"] is not None
        if self.fitted:
            self.regressor.restore(data["regressor"])

    def _joints(self, size: int) -> int:
        form = self.form
        return 0 if form.value == CHANGE else (size - form.leading - form.trailing) // 2

    def _mid_step(self, states: Array, controls: Array, next_states: Array) -> tuple[Array, Array]:
        """The inputs where the integrator samples them on average, and the mean rates."""
        form, changes, joints = self.form, next_states - states, self._joints(states.shape[1])
        share = 0.0 if form.value == CHANGE else 0.5 - 0.5 / form.euler if form.euler else 0.5
        middle, first = states + share * changes, form.leading
        bend = form.dt * share * (1 - share) / 2
        middle[:, first : first + joints] -= bend * changes[:, first + joints : first + 2 * joints]
        inputs = encode(np.column_stack([middle, controls]), form.angles)
        return inputs, changes[:, self.rated(states.shape[1])] / form.dt

    def _defects(self, states: Array, controls: Array, observed: Array) -> Array:
        simulated = self.dynamics().simulate(states, controls[:, None])[:, 1]
        with np.errstate(all="ignore"):
            inputs, means = self._mid_step(states, controls, simulated)
            defects = means - evaluate(self.regressor.kernel(), inputs, observed.shape[1])
            # Where the model misses the step itself, its defect is no guide.
            size = np.linalg.norm(observed, axis=1, keepdims=True) + np.abs(observed).mean()
            missed = np.linalg.norm(means - observed, axis=1, keepdims=True)
            return np.where(missed < 0.5 * size, defects, 0.0)
