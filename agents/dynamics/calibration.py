"""Finding the hardware from steps alone: the kind of speeds, the delay and the lag.

This needs no model of the system. Over a few steps, any system's rates are about a smooth function
of time plus a multiple of the delivered controls, and only the right hardware makes them so.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from motorlearn.agents.dynamics.actuator import Actuator, find_actuator
from motorlearn.agents.dynamics.hardware import Hardware
from motorlearn.agents.dynamics.rows import Rows, spread
from motorlearn.agents.dynamics.samples import Samples, command_weights
from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.arrays import Array, Indices

NEGLIGIBLE = 0.05  # of a step, for delay and lag together
EXPLAINED = 0.05  # of the quick changes' variance, that may be left without smoothing
MOST_SMOOTHING = 4
_LIVELY = 600  # samples, with the most varied commands, that an actuator is fitted to
_EVIDENCE = 8.0  # log odds, that an actuator is not ideal
_SUBSTANTIAL = 0.2  # more of those for each number fitted, as no real system is quite linear


class Calibration(NamedTuple):
    """A space with its hardware, and the share of the quick changes that this leaves unexplained.

    The share is NaN if the steps are too few to say.
    """

    space: StateSpace
    unexplained: float


def calibrate(space: StateSpace, rows: Rows, earlier: Hardware | None = None) -> Calibration:
    """The hardware that best explains these rows. What they cannot show stays as ``earlier``."""
    earlier, sensor = earlier or space.hardware, space.hardware.speed_sensor
    if sensor == "none":
        found = _from_angles(space, rows)
    else:
        found = _fit_actuator(replace(space, hardware=Hardware()), rows)
        # Semi-implicit Euler steps look the same as differences, but answer a command at once.
        if found.unexplained > EXPLAINED / 10 or not found.space.hardware.ideal:
            if _seem_differenced(space, rows):
                smooth = replace(space, euler=0, implicit=False)
                rival = _from_angles(_with(smooth, speed_sensor="differenced"), rows)
                plain = found.space.hardware.ideal and found.unexplained < rival.unexplained
                found = found if plain else rival
    if math.isnan(found.unexplained):
        if not _all_joints(space):
            earlier = earlier._replace(speed_sensor=sensor)
        return found._replace(space=replace(space, hardware=earlier))
    # The memory does not shrink, so that plans outlast a change of estimate.
    held = found.space.hardware.held
    return found._replace(space=_with(found.space, held=held and max(held, earlier.held)))


def _with(space: StateSpace, **changes: Any) -> StateSpace:
    return replace(space, hardware=space.hardware._replace(**changes))


def _all_joints(space: StateSpace) -> bool:
    return 0 < space.moving == 2 * space.joints


def _seem_differenced(space: StateSpace, rows: Rows) -> bool:
    """Whether positions change at the speeds that follow a step, and not at their mean."""
    if not _all_joints(space):
        return False
    before, _, after = space.transitions(rows)
    travel = (after - before)[:, space.positions] / space.dt
    by_last = np.abs(travel - after[:, space.speeds]).mean()
    by_mean = np.abs(travel - (before + after)[:, space.speeds] / 2).mean()
    return bool(by_last < 0.3 * by_mean)


def _from_angles(space: StateSpace, rows: Rows) -> Calibration:
    """Differences magnify an encoder's noise, so smooth for as long as that clearly helps."""
    best = _fit_actuator(_with(space, smoothing=0), rows)
    for passes in range(1, MOST_SMOOTHING + 1):
        if not best.unexplained > EXPLAINED:
            break
        rival = _fit_actuator(_with(space, smoothing=passes), rows)
        if rival.unexplained < 0.7 * best.unexplained:
            best = rival
        elif best.unexplained < 0.5:
            break
    return best


def _fit_actuator(space: StateSpace, rows: Rows) -> Calibration:
    space = _with(space, actuator=Actuator(), held=0)
    samples, m = Samples.of(space, rows, history=True), len(space.limits)
    length = min(3 * m + 13, samples.size)
    trend = 3 if length >= m + 8 else 2  # terms of the polynomial in time
    spare = length - trend - m
    if spare < 2 or not space.moving or not len(windows := _windows(samples, rows, length)):
        return Calibration(space, math.nan)

    smooth = _orthonormal(np.vander(np.linspace(-1, 1, length), trend))
    changes = np.delete(samples.after - samples.states, space.positions, axis=1)[windows]
    changes = _without(smooth, changes / spread(np.concatenate(changes)))
    commands = samples.commands[windows]
    commands = _without(smooth, commands.reshape(*windows.shape, -1)).reshape(commands.shape)
    whole = np.sum(changes**2, axis=1)
    # A window in which little happens says little, however well it is explained.
    floor = 1e-3 * whole.mean() + 1e-100

    def left(actuator: Actuator) -> Array:
        controls = _orthonormal(command_weights(space, actuator) @ commands)
        squares: Array = np.sum(_without(controls, changes) ** 2, axis=1)
        return squares

    def loss(actuator: Actuator) -> float:
        """Minus the log likelihood, with each window's own noise profiled out."""
        return float(spare / 2 * np.log(left(actuator) + floor).sum())

    def unexplained(actuator: Actuator) -> float:
        """That of the entry that the controls explain best, in a typical window."""
        shares = (left(actuator) + floor) / (whole + floor) * (length - trend) / spare
        return float(np.median(shares.min(axis=1)))

    best = Actuator()
    if unexplained(best) > EXPLAINED / 10:
        found = find_actuator(loss, space.dt)
        needed = _EVIDENCE + _SUBSTANTIAL * spare * whole.size
        if found.total > NEGLIGIBLE * space.dt and loss(best) - loss(found) > needed:
            best = found
    held = max(math.ceil(best.delay / space.dt), 1) if best.total else 0
    return Calibration(_with(space, actuator=best, held=held), unexplained(best))


def _windows(samples: Samples, rows: Rows, length: int) -> Indices:
    """Unbroken runs of samples, (windows, length), those with the most varied commands."""
    runs = rows.take(samples.rows).windows(length)[::-1][:: length // 2]
    commands = samples.commands[:, 0] / spread(samples.commands[:, 0])
    variety = np.abs(np.diff(commands[runs], n=2, axis=1)).sum(axis=(1, 2))
    lively = variety >= 0.2 * np.quantile(variety, 0.9) if len(runs) else variety > 0
    return runs[lively][np.argsort(variety[lively])[-(_LIVELY // length) :]]


def _orthonormal(columns: Array) -> Array:
    """A basis for each matrix's columns, in which those that add nothing are zero."""
    columns = columns / (np.linalg.norm(columns, axis=-2, keepdims=True) + 1e-300)
    values, vectors = np.linalg.eigh(columns.mT @ columns)
    basis: Array = columns @ (vectors / np.sqrt(np.maximum(values, 1e-10))[..., None, :])
    return basis


def _without(basis: Array, columns: Array) -> Array:
    left: Array = columns - basis @ (basis.mT @ columns)
    return left
