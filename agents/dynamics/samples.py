"""From measured steps to those that ideal motors and sensors would have shown."""

from typing import Any, NamedTuple, Self

import numpy as np

from motorlearn.agents.dynamics.actuator import HISTORY, Actuator
from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.agents.planning.dynamics import Dynamics
from motorlearn.arrays import Array, Indices

_UNKNOWN = 0.01  # the most of a step's torque that may come from commands that were not kept


class Samples(NamedTuple):
    """Steps of the moving entries of the state, which a model of motion can be fitted to.

    Attributes:
        controls: As they were delivered.
        rows: The last row that each was made from.
        commands: The commands up to that row, newest first, (samples, commands, controls).
    """

    states: Array
    controls: Array
    after: Array
    rows: Indices
    commands: Array

    @classmethod
    def of(cls, space: StateSpace, rows: Rows, history: bool = False) -> "Samples":
        """With ``history``, the commands reach far enough back to try out other actuators."""
        hardware, plain = space.hardware, cls.plain(space, rows)
        if not rows.size or (hardware.ideal and not history):
            return plain
        states, controls, after, last, _ = plain
        commands, known = _histories(rows, controls, space.idle(space.states(rows.before)))
        if not hardware.senses_speeds:
            runs = rows.windows(2 + 2 * hardware.smoothing)
            states, after = _from_positions(space, states[runs], after[runs])
            last = runs[:, -1]
        weights = command_weights(space, hardware.actuator)
        missing = np.append(np.abs(weights[::-1]).cumsum()[::-1], 0)[known[last]]
        samples = cls(states, weights @ commands[last], after, last, commands[last])
        return samples.take(missing < _UNKNOWN)

    @classmethod
    def plain(cls, space: StateSpace, rows: Rows) -> Self:
        """Each row as it is."""
        (states, controls, after), n = space.transitions(rows), space.moving
        return cls(states[:, :n], controls, after[:, :n], np.arange(rows.size), controls[:, None])

    @property
    def size(self) -> int:
        return len(self.rows)

    def take(self, which: Any) -> "Samples":
        return Samples._make(column[which] for column in self)

    def errors(self, dynamics: Dynamics) -> Array:
        """Those of one step of these dynamics, from each sample."""
        errors = dynamics.simulate(self.states, self.controls[:, None])[:, 1] - self.after
        return np.nan_to_num(errors, nan=1e9).clip(-1e9, 1e9)


def command_weights(space: StateSpace, actuator: Actuator) -> Array:
    """The share of each command, newest first, in the control of a sample."""
    mean, early = actuator.weights(space.dt)
    if space.hardware.senses_speeds:
        return np.asarray(mean)
    # A second difference of positions weighs the torque by a triangle over two steps.
    triangle = (np.append(early, 0) + np.append(0, 2 * mean - early)) / 2
    weights = np.convolve(triangle, binomial(space.hardware.smoothing))
    return np.append(weights[: HISTORY - 1], weights[HISTORY - 1 :].sum())


def binomial(passes: int) -> Array:
    """The taps of a (¼, ½, ¼) filter that is applied this many times."""
    return np.asarray(np.polynomial.polynomial.polypow([0.25, 0.5, 0.25], passes), float)


def filtered(values: Array, taps: Array) -> Array:
    """Each column's moving weighted sum, with its ends held. There is an odd number of taps."""
    padded = np.pad(values, ((len(taps) // 2,) * 2, (0, 0)), mode="edge")
    sums: Array = np.lib.stride_tricks.sliding_window_view(padded, len(taps), axis=0) @ taps
    return sums


def _histories(rows: Rows, controls: Array, idle: Array) -> tuple[Array, Indices]:
    """Each row's latest commands, and how many of them are known."""
    places = np.arange(rows.size)
    first = np.maximum.accumulate(places * np.append(True, ~rows.follows))  # of its unbroken run
    back = places[:, None] - np.arange(HISTORY)
    # Motors are idle before a trial. Earlier data may be single steps, under a steady torque.
    initial = np.where(rows.episode[:, None] < 0, controls, idle)[first]
    inside = (back >= first[:, None])[..., None]
    commands = np.where(inside, controls[np.maximum(back, 0)], initial[:, None])
    whole = rows.step[first] == 0
    return commands, np.where(whole, HISTORY, np.minimum(places - first + 1, HISTORY))


def _from_positions(space: StateSpace, before: Array, after: Array) -> tuple[Array, Array]:
    """The step about the middle of each run, from its positions alone.

    A step's mean speed is the speed halfway through it. So these steps run from one such instant to
    the next, and no speed at the ends of a step is needed.
    """
    positions, dt = space.positions, space.dt
    taps = binomial(space.hardware.smoothing)
    travel = (after - before)[..., positions]
    path = before[:, :1, positions] + travel.cumsum(axis=1)  # in which no angle wraps
    middle, entering, leaving = taps @ path[:, :-1], taps @ travel[:, :-1], taps @ travel[:, 1:]
    bend = (leaving - entering) / 8  # A parabola lies this far from its chord, halfway along.
    return (
        np.hstack([middle - entering / 2 - bend, entering / dt]),
        np.hstack([middle + leaving / 2 - bend, leaving / dt]),
    )
