"""Estimating the true state from late motors and noisy, differenced or missing readings."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from motorlearn.agents.dynamics.rows import Rows, linear_residuals
from motorlearn.agents.dynamics.samples import Samples, binomial, filtered
from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.agents.planning.dynamics import Dynamics
from motorlearn.arrays import Array

_LEAST_ROWS = 30  # in which to tell a sensor's noise from a model's errors
_LASTING = 7  # steps, over which errors are averaged to see those of the model
_RELATIVE = 0.02  # of a predicted change, that is added to the model's error
_CONSISTENT = 4.0  # the mean squared innovation, in variances, beyond which the model is doubted


class Noise(NamedTuple):
    """Standard deviations for each moving entry: of a reading, and of the model in one step."""

    sensor: Array
    process: Array

    @classmethod
    def of(cls, space: StateSpace, rows: Rows, dynamics: Dynamics, scale: Array) -> Self | None:
        """From the errors of these dynamics on the rows. None if readings need no filter.

        A sensor's noise enters the errors as differences, so it is mostly in their quick changes.
        A model's errors are mostly in their slow ones. Two bands give two equations for the two.
        """
        hardware, n = space.hardware, space.moving
        samples, taps = Samples.of(space, rows), np.array([1.0, -1.0])
        errors = samples.errors(dynamics)
        if not hardware.senses_speeds:
            taps = np.convolve([1, -2, 1], binomial(hardware.smoothing)) / space.dt
        elif len(errors) < _LEAST_ROWS or not _alternate(samples, errors, scale[:n]):
            return None
        bands = np.array([1.0, -2.0, 1.0]), np.ones(_LASTING)
        errors = errors if len(errors) else np.zeros((1, n))
        quick, slow = (_power(errors, band) for band in bands)
        by_sensor = [np.sum(np.convolve(band, taps) ** 2) for band in bands]
        by_process = [np.sum(band**2) for band in bands]
        sensor, process = np.linalg.solve(np.transpose([by_sensor, by_process]), [quick, slow])
        # That takes a model's errors to be white. Most are smoother, and leave more to the sensor.
        sensor = np.sqrt(
            np.maximum(sensor, (0.2 if hardware.senses_speeds else 1) * quick / by_sensor[0])
        )
        process = np.sqrt(np.maximum(process, 0.1 * slow / _LASTING))
        if not hardware.senses_speeds:  # The speeds' errors were made of the positions' noise.
            sensor[space.positions] = sensor[space.speeds]
        return cls(sensor + 1e-7 * scale[:n], process + 1e-6 * scale[:n])


class Estimate(NamedTuple):
    """A state, with the covariance of its moving entries if it is filtered.

    Attributes:
        correction: How far the last reading moved those entries from the model's prediction.
        control: That which was then chosen, once it has been.
    """

    state: Array
    covariance: Array | None = None
    correction: Array | None = None
    control: Array | None = None


@dataclass(frozen=True, eq=False)
class StateEstimator:
    """An extended Kalman filter, which takes exact readings as they are.

    Attributes:
        dynamics: Of the moving entries, under the controls that the motors deliver.
        scale: The spread of each entry of the state.
    """

    space: StateSpace
    dynamics: Dynamics
    noise: Noise | None
    scale: Array

    @property
    def remembers(self) -> bool:
        """Whether an estimate depends on more than the latest observation."""
        return self.noise is not None or not self.space.hardware.ideal

    @cached_property
    def jitter(self) -> Array:
        """How far the sensors' noise alone moves each entry's estimate."""
        jitter = np.zeros(self.space.moving) if self.noise is None else self.noise.sensor.copy()
        if not self.space.hardware.senses_speeds:
            jitter[self.space.speeds] /= self.space.dt
        return jitter

    def start(self, observation: Array) -> Estimate:
        space, state = self.space, self.space.states(observation)
        if self.noise is None:
            return Estimate(state)
        deviations = self.noise.sensor.copy()
        if not space.hardware.senses_speeds:
            deviations[space.speeds] = self.scale[space.speeds]
        return Estimate(state, np.diag(deviations**2))

    @np.errstate(all="ignore")
    def update(self, estimate: Estimate, control: Array, observation: Array) -> Estimate:
        """The estimate after a step under this command."""
        space, n = self.space, self.space.moving
        commands = np.append(estimate.state[n:], control).reshape(-1, len(control))
        *memory, delivered = space.drive @ commands
        before = estimate.state[None, :n]
        predicted = self.dynamics.simulate(before, delivered[None, None])[0, 1]
        shown = space.states(observation)
        if not np.isfinite(predicted.sum()):
            predicted = before[0]
        reading = space.near(shown[:n], predicted)
        moving, covariance = reading, None
        if self.noise is not None and estimate.covariance is not None:
            jacobian = np.nan_to_num(self.dynamics.linearise(before, delivered[None])[0])
            early = self._early @ commands - delivered
            predicted[space.positions] += jacobian[space.positions, n:] @ early
            covariance = jacobian[:, :n] @ estimate.covariance @ jacobian[:, :n].T
            covariance += self._process_covariance(predicted - before[0])
            try:
                moving, covariance = self._corrected(predicted, covariance, reading)
            except np.linalg.LinAlgError:  # A wild model has blown the covariance up.
                return self.start(observation)
        state = np.concatenate([moving, *memory])
        state[space.previous] = shown[space.previous]
        if not np.isfinite(state.sum()):
            return self.start(observation)
        return Estimate(state, covariance, moving - predicted)

    @cached_property
    def _early(self) -> Array:
        """The weights on the memory and the command, of the torque that sets a step's travel."""
        space = self.space
        if not space.hardware.held:
            return np.asarray(space.drive[-1])
        return np.asarray(
            np.roll(space.hardware.actuator.weights(space.dt, len(space.drive))[1], -1)
        )

    def _process_covariance(self, change: Array) -> Array:
        assert self.noise is not None
        space = self.space
        effects = np.diag(self.noise.process + _RELATIVE * np.abs(change))
        # An unknown acceleration a changes a speed by a·dt, and its position by about a·dt²/2.
        speeds = effects[space.speeds, space.speeds]
        effects[space.positions, space.speeds] = space.dt / 2 * speeds
        effects[space.positions, space.positions] = space.dt / 4 * speeds
        return effects @ effects.T

    def _corrected(self, mean: Array, covariance: Array, reading: Array) -> tuple[Array, Array]:
        assert self.noise is not None
        # A differenced speed says nothing that the angles do not.
        read = slice(None) if self.space.hardware.senses_speeds else self.space.positions
        innovation, variances = (reading - mean)[read], np.diag(self.noise.sensor[read] ** 2)
        surprise = innovation @ np.linalg.solve(covariance[read, read] + variances, innovation)
        # After a push, or where the model is wrong, it must not outvote the sensors.
        covariance = covariance * max(float(surprise) / len(innovation) / _CONSISTENT, 1.0)
        gain = np.linalg.solve(covariance[read, read] + variances, covariance[read]).T
        kept = np.eye(len(mean))
        kept[:, read] -= gain  # Joseph's form stays positive when readings are nearly exact.
        return mean + gain @ innovation, kept @ covariance @ kept.T + gain @ variances @ gain.T


def _alternate(samples: Samples, errors: Array, scale: Array) -> bool:
    """Whether some entry's errors matter, and mostly undo the one before, as a sensor's do."""
    # A slightly wrong gain or integrator errs as the controls vary, which they may do quickly.
    errors = linear_residuals(samples.after + errors - samples.states, errors)
    signs = np.sign(errors)
    undone = np.mean(signs[1:] * signs[:-1], axis=0) < -0.12 - 1.5 / np.sqrt(len(errors))
    return bool((undone & (np.median(np.abs(errors), axis=0) > 1e-4 * scale)).any())


def _power(errors: Array, taps: Array) -> Array:
    """Each column's mean square after a filter, which no few large errors can decide."""
    squares = filtered(errors, taps) ** 2
    power: Array = np.minimum(squares, 2 * np.quantile(squares, 0.8, axis=0)).mean(axis=0)
    return power
