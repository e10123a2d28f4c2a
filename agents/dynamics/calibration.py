"""Finding the hardware from steps alone: the kind of speeds, the delay and the lag.

This needs no model of the system. Over a few steps, any system's rates are about a smooth function
of time plus a multiple of the delivered controls, and only the right hardware makes them so.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from motorlearn.agents.dynamics.actuator import Actuator, find_actuator
from motorlearn.agents.dynamics.hardware import Hardware
from motorlearn.agents.dynamics.rows import Rows, spread
from motorlearn.agents.dynamics.samples import Samples, binomial, command_weights, filtered
from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.agents.planning.dynamics import Dynamics
from motorlearn.arrays import Array, Indices

NEGLIGIBLE = 0.05  # of a step, for delay and lag together
EXPLAINED = 0.05  # of the quick changes' variance, that may be left without smoothing
MOST_SMOOTHING = 4
_LIVELY = 600  # samples, with the most varied commands, that an actuator is fitted to
_PROMPT = 0.25  # of that variance. Ideal motors that leave less cannot be half a step late.
_LONG, _SHOWN = 2.5, 12  # steps of delay and lag; and the rows that each of them then needs
_MOST_LAG = 3.0  # steps. A slower motor cannot be told from damping without a model.
_NOISY = 0.1  # of all the changes' variance, beyond which a model needs them smoothed
_SAME = 0.25  # of a step
_FEW = 4  # windows
_EVIDENCE = 8.0  # log odds, that an actuator is not ideal
_SUBSTANTIAL = 0.2  # more of those for each number fitted, as no real system is quite linear


class Calibration(NamedTuple):
    """A space with its hardware, and the share of the quick changes that this leaves unexplained.

    The share is NaN if the steps are too few to say. ``noise`` is its share of all the changes.
    """

    space: StateSpace
    unexplained: float
    noise: float = 0.0


def calibrate(space: StateSpace, rows: Rows, earlier: Hardware | None = None) -> Calibration:
    """The hardware that best explains these rows. What they cannot show stays as ``earlier``."""
    earlier, sensor = earlier or space.hardware, space.hardware.speed_sensor
    if sensor == "none":
        found = _from_angles(space, rows)
    elif not _seem_differenced(space, rows):
        found = _fit_actuator(replace(space, hardware=Hardware()), rows)
    else:
        # Semi-implicit Euler steps look the same as differences, but answer a command at once.
        ideal = replace(space, hardware=Hardware())
        windows = _Windows.of(ideal, rows)
        found = Calibration(ideal, windows.unexplained(Actuator()) if windows else math.nan)
        if found.unexplained > (_PROMPT if earlier.senses_speeds else EXPLAINED):
            exact = _fit_actuator(ideal, rows)
            smooth = replace(space, euler=0, implicit=False)
            rival = _from_angles(_with(smooth, speed_sensor="differenced"), rows)
            clear = rival.unexplained < min(exact.unexplained / 2, 2 * EXPLAINED)
            if exact.space.hardware.held or clear:
                found = rival
    # Violent motion can hide a delay that calmer steps have shown, so only a good fit rules it out.
    hidden = earlier.held and not found.space.hardware.held and found.unexplained > _PROMPT
    if math.isnan(found.unexplained) or hidden:
        if "none" in (sensor, earlier.speed_sensor) or not _all_joints(space):
            earlier = earlier._replace(speed_sensor=sensor)
        if earlier.speed_sensor == "differenced":
            space = replace(space, euler=0, implicit=False)
        return found._replace(space=replace(space, hardware=earlier))
    actuator = found.space.hardware.actuator
    if actuator.total and abs(actuator.total - earlier.actuator.total) < _SAME * space.dt:
        actuator = earlier.actuator if earlier.held else actuator  # A model has refined it.
    return found._replace(space=with_actuator(found.space, actuator, earlier.held))


def calibrate_known(space: StateSpace, rows: Rows, dynamics: Dynamics) -> StateSpace:
    """The space whose hardware best explains these rows, for a mechanism that is known."""
    if space.hardware.speed_sensor != "none":
        sensor = "differenced" if _seem_differenced(space, rows) else "exact"
        space = replace(space, hardware=Hardware(speed_sensor=sensor))
    samples = Samples.of(with_actuator(space, Actuator()), rows, history=True)
    samples = samples.take(slice(-_LIVELY, None))
    if samples.size < 10:
        return space

    def loss(actuator: Actuator) -> float:
        controls = command_weights(space, actuator) @ samples.commands
        errors = samples._replace(controls=controls).errors(dynamics)[:, space.speeds]
        return float(np.abs(filtered(errors, binomial(1))).mean())

    found = find_actuator(loss, space.dt)
    return with_actuator(space, found if loss(found) < 0.8 * loss(Actuator()) else Actuator())


def with_actuator(space: StateSpace, actuator: Actuator, held: int = 0) -> StateSpace:
    """The space whose states remember enough commands for this actuator, if it is not ideal.

    They go on remembering the ``held`` ones if that is barely too many, so that plans outlast a
    small change of estimate.
    """
    steps = actuator.delay / space.dt
    if actuator.total < NEGLIGIBLE * space.dt:
        return _with(space, actuator=Actuator(), held=0)
    if not (held and steps <= held < steps + 1 + _SAME):
        held = max(math.ceil(steps), 1)
    return _with(space, actuator=actuator, held=held)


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
    """Differences magnify an encoder's noise, so the angles may need smoothing.

    That blurs fast motion, so models get less of it than the search for the actuator may take.
    """
    tried = [best := _fit_actuator(_with(space, smoothing=0), rows)]
    while best.unexplained > EXPLAINED and len(tried) <= MOST_SMOOTHING:
        tried.append(_fit_actuator(_with(space, smoothing=len(tried)), rows))
        if tried[-1].unexplained < 0.7 * best.unexplained:
            best = tried[-1]
        elif best.unexplained < 0.5:
            break
    enough = next((each for each in tried if each is best or each.noise < _NOISY), best)
    return best._replace(space=_with(best.space, smoothing=enough.space.hardware.smoothing))


def _fit_actuator(space: StateSpace, rows: Rows) -> Calibration:
    ideal = Actuator()
    space = _with(space, actuator=ideal, held=0)
    if (windows := _Windows.of(space, rows)) is None:
        return Calibration(space, math.nan)
    if (share := windows.unexplained(ideal)) < EXPLAINED / 10:
        return Calibration(space, share)
    found = find_actuator(windows.loss, space.dt)
    # Where motion is violent, or feedback only chases noise, no actuator explains much, and the
    # one that does best is biased. So the windows that either rival explains best decide.
    shares = np.minimum(windows.shares(ideal), windows.shares(found))
    windows = windows.take(np.argsort(shares)[: max(len(shares) // 2, _FEW)])
    found = find_actuator(windows.loss, space.dt, found)
    needed = _EVIDENCE + _SUBSTANTIAL * windows.spare * windows.whole.size
    # Under smooth commands a long lag can mimic the state. A real one needs many steps to show,
    # and would leave much unexplained.
    steps = found.total / space.dt
    mimics = steps > _LONG and (rows.size < _SHOWN * steps or windows.unexplained(ideal) < _PROMPT)
    mimics |= found.lag > _MOST_LAG * space.dt
    best = found if windows.loss(ideal) - windows.loss(found) > needed and not mimics else ideal
    return Calibration(with_actuator(space, best), windows.unexplained(best), windows.noise(best))


@dataclass(frozen=True)
class _Windows:
    """Short runs of samples, from which a polynomial in time has been taken.

    Attributes:
        changes: Of the entries that have rates, (windows, steps, entries).
        commands: The history of each step, (windows, steps, commands, controls).
        spare: The degrees of freedom that a fit to one window leaves.
        floor: A sum of squares too small to tell anything by.
    """

    space: StateSpace
    changes: Array
    commands: Array
    spare: int
    floor: float

    @classmethod
    def of(cls, space: StateSpace, rows: Rows) -> Self | None:
        """None if the rows are too few."""
        samples, m = Samples.of(space, rows, history=True), len(space.limits)
        length = min(3 * m + 13, samples.size)
        terms = 3 if length >= m + 8 else 2
        spare = length - terms - m
        if spare < 2 or not space.moving or not len(runs := _lively(samples, rows, length)):
            return None
        trend = _orthonormal(np.vander(np.linspace(-1, 1, length), terms))
        changes = np.delete(samples.after - samples.states, space.positions, axis=1)[runs]
        changes = _without(trend, changes / spread(np.concatenate(changes)))
        commands = samples.commands[runs]
        commands = _without(trend, commands.reshape(*runs.shape, -1)).reshape(commands.shape)
        floor = 1e-3 * float(np.median(np.sum(changes**2, axis=1))) + 1e-100
        return cls(space, changes, commands, spare, floor)

    @property
    def whole(self) -> Array:
        squares: Array = np.sum(self.changes**2, axis=1) + self.floor
        return squares

    def take(self, which: Indices) -> Self:
        return replace(self, changes=self.changes[which], commands=self.commands[which])

    def left(self, actuator: Actuator) -> Array:
        """The sum of squares that its controls leave, (windows, entries)."""
        controls = _orthonormal(command_weights(self.space, actuator) @ self.commands)
        squares: Array = np.sum(_without(controls, self.changes) ** 2, axis=1) + self.floor
        return squares

    def loss(self, actuator: Actuator) -> float:
        """Minus the log likelihood, with each window's own noise profiled out."""
        return float(self.spare / 2 * np.log(self.left(actuator)).sum())

    def shares(self, actuator: Actuator) -> Array:
        """The share of the variance that is left in each window, in the entry with the least."""
        freedom = 1 + len(self.space.limits) / self.spare
        shares: Array = freedom * (self.left(actuator) / self.whole).min(axis=1)
        return shares

    def noise(self, actuator: Actuator) -> float:
        return float(np.median(self.left(actuator))) / self.spare

    def unexplained(self, actuator: Actuator) -> float:
        return float(np.median(self.shares(actuator)))


def _lively(samples: Samples, rows: Rows, length: int) -> Indices:
    """Unbroken runs of samples, (windows, length), those with the most varied commands."""
    runs = rows.take(samples.rows).windows(length)[::-1][:: length // 2]
    commands = samples.commands[:, 0] / spread(samples.commands[:, 0])
    variety = np.abs(np.diff(commands[runs], n=2, axis=1)).sum(axis=(1, 2))
    lively = variety >= 0.2 * np.quantile(variety, 0.9) if len(runs) else variety > 0
    chosen: Indices = runs[lively][np.argsort(variety[lively])[-(_LIVELY // length) :]]
    return chosen


def _orthonormal(columns: Array) -> Array:
    """A basis for each matrix's columns, in which those that add nothing are zero."""
    columns = columns / (np.linalg.norm(columns, axis=-2, keepdims=True) + 1e-300)
    values, vectors = np.linalg.eigh(columns.mT @ columns)
    basis: Array = columns @ (vectors / np.sqrt(np.maximum(values, 1e-10))[..., None, :])
    return basis


def _without(basis: Array, columns: Array) -> Array:
    left: Array = columns - basis @ (basis.mT @ columns)
    return left
