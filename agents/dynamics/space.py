"""What the entries of an observation mean, and the state that is planned in.

A description gives this, or else it is inferred from the data. It is the same object either way.
"""

import dataclasses
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from motorlearn.agents.dynamics import dictionary as role
from motorlearn.agents.dynamics.hardware import Hardware
from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.dynamics.terms import Terms
from motorlearn.agents.planning.cost import TURN, whole_turns
from motorlearn.agents.planning.dynamics import ACCELERATION, CHANGE, Form
from motorlearn.arrays import Array, Data, Indices, Mask
from motorlearn.objective import Steps
from motorlearn.task import ArmTask


class Clock(NamedTuple):
    """An entry that reads ``zero`` + ``tick`` × step. Episodes end after ``deadline`` steps."""

    entry: int
    zero: float
    tick: float
    deadline: int | None


def _none() -> Indices:
    return np.empty(0, dtype=np.int64)


@dataclass(frozen=True, eq=False)
class StateSpace:
    """Reads a state from an observation, and back.

    A state is, in order: angles that have no speed; the joints' angles; the sliding joints'
    positions; the joints' speeds; any other entries that move; and the previous controls, if
    observations show them. It is (readings − ``offset``) @ ``mixing``. If the motors are late, it
    ends with their memory of earlier commands: see ``Actuator.drive``.

    Attributes:
        size: The entries of an observation.
        entries: The observation entry that each reading is. For a pair, it is the cosine's. For
            a speed that is not observed, it is the angle's.
        pairs: The entries that are the cosine and sine of one angle, (angles, 2).
        ellipses: The middle and the radius of each of those entries, (2, angles, 2).
        wraps: For each angle, whether observations lose its whole turns.
        leading: The number of angles that have no speed.
        joints: The number of positions that have one.
        carries: Whether observations show the previous controls.
        dt, euler, implicit: How speeds become positions: see ``Form``.
        limits: The control at the top of each action's range.
        rate: If set, an action adds this fraction of the limit to the previous control.
        goals: The entries that hold still within an episode, or only jump by themselves.
        derived: The entries that follow from the state but for a constant in each episode, as the
            way from a hand to its goal does. ``kinematics`` has their functions.
        growth: If the system leaps, the factor by which a step multiplies errors: see ``leaps``.
    """

    size: int
    entries: Indices
    offset: Array
    mixing: Array
    pairs: Indices
    ellipses: Array
    wraps: Mask
    leading: int
    joints: int
    carries: bool
    dt: float
    limits: Array
    euler: int = 0
    implicit: bool = False
    rate: float | None = None
    goals: Indices = field(default_factory=_none)
    derived: Indices = field(default_factory=_none)
    kinematics: tuple[Terms, ...] = ()
    clock: Clock | None = None
    hardware: Hardware = Hardware()  # noqa: RUF009
    growth: float | None = None

    @classmethod
    def described(cls, task: ArmTask) -> Self:
        """The space that a task's description gives. Its controls are torques."""

        def at(meaning: str) -> Indices:
            return np.flatnonzero(np.array(task.observation) == meaning)

        angles, sensed = np.append(at("angle"), at("cos")), "speed" in task.observation
        entries = np.concatenate([angles, at("speed") if sensed else angles, at("torque")])
        pairs, clocks = np.column_stack([at("cos"), at("sin")]), at("clock").tolist()
        return cls(
            size=len(task.observation),
            entries=entries,
            offset=np.zeros(len(entries)),
            mixing=np.eye(len(entries)),
            pairs=pairs,
            ellipses=np.array([np.zeros(pairs.shape), np.ones(pairs.shape)]),
            wraps=np.full(task.joints, len(pairs) > 0),
            leading=0,
            joints=task.joints,
            carries="torque" in task.observation,
            dt=task.dt,
            limits=np.array(task.torque_limits),
            rate=task.torque_rate,
            goals=at("context"),
            clock=Clock(clocks[0], 0.0, 1 / task.horizon, task.horizon) if clocks else None,
            hardware=Hardware(speed_sensor="exact" if sensed else "none"),
        )

    @property
    def angles(self) -> int:
        return len(self.wraps)

    @property
    def moving(self) -> int:
        """The number of entries of a state that the dynamics predict."""
        return len(self.entries) - self.carries * len(self.limits)

    @property
    def previous(self) -> slice:
        """Where a state has the previous controls that observations show, if they do."""
        return slice(self.moving, len(self.entries))

    @property
    def width(self) -> int:
        """The number of entries of a state."""
        return self.moving + (len(self.drive) - 1) * len(self.limits)

    @cached_property
    def drive(self) -> Array:
        """How the entries after the moving ones change: see ``KernelDynamics``."""
        if self.hardware.held:
            return self.hardware.actuator.drive(self.dt, self.hardware.held)
        return np.array([[0.0, 1.0], [0.0, 1.0]] if self.carries else [[1.0]])

    @cached_property
    def observed(self) -> Mask:
        """Which of the ``entries`` observations have."""
        observed = np.ones(len(self.entries), dtype=bool)
        observed[self.speeds] = self.hardware.speed_sensor != "none"
        return observed

    @property
    def positions(self) -> slice:
        return slice(self.leading, self.leading + self.joints)

    @property
    def speeds(self) -> slice:
        return slice(self.leading + self.joints, self.leading + 2 * self.joints)

    @property
    def deadline(self) -> int | None:
        return self.clock.deadline if self.clock else None

    @property
    def leaps(self) -> bool:
        """Whether its steps are those of an unstable return map, and not of smooth motion."""
        return self.growth is not None

    @property
    def form(self) -> Form:
        """How a model of its rates makes a step, leaving aside any previous controls."""
        if not self.joints:
            return Form(CHANGE, self.angles, dt=1.0, leading=self.leading)
        trailing = self.moving - self.speeds.stop
        rest = self.leading, trailing, self.euler, self.implicit
        return Form(ACCELERATION, self.angles, self.dt, 1e6, *rest)

    def same(self, other: "StateSpace") -> bool:
        """Whether a state means the same in both, so that a plan in one serves in the other."""
        return self.hardware.held == other.hardware.held and self.reads_alike(other)

    def reads_alike(self, other: "StateSpace") -> bool:
        """The same, leaving aside the motors' memory."""
        return self is other or (
            np.array_equal(self.entries, other.entries)
            and np.array_equal(self.pairs, other.pairs)
            and self.deadline == other.deadline
            and self.leaps == other.leaps
            and np.allclose(self.mixing, other.mixing, rtol=0.03, atol=0)
        )

    def states(self, observations: Array, near: Array | None = None) -> Array:
        """The state of one observation or of each. Angles that wrap take the turn ``near``.

        What one observation cannot show is taken to be steady: a missing speed, and the motors.
        """
        if len(self.pairs):
            circle = (observations[..., self.pairs] - self.ellipses[0]) / self.ellipses[1]
            observations = observations.copy()
            observations[..., self.pairs[:, 0]] = np.arctan2(circle[..., 1], circle[..., 0])
        states: Array = (observations[..., self.entries] - self.offset) @ self.mixing
        if self.hardware.speed_sensor == "none":
            states[..., self.speeds] = 0
        if self.hardware.held:
            memory = np.tile(self.idle(states), self.hardware.held + 1)
            states = np.concatenate([states[..., : self.moving], memory], axis=-1)
        return states if near is None else self.near(states, near)

    def near(self, states: Array, reference: Array) -> Array:
        """The same states, with each angle that wraps in the turn nearest to the reference's."""
        return states - whole_turns(states - reference, self.wraps)

    def shown(self, steps: Steps) -> Steps:
        """Steps without the motors' memory, as an objective takes them."""
        before, after = (
            np.ascontiguousarray(states[:, : len(self.entries)])
            for states in (steps.state, steps.next_state)
        )
        return steps._replace(state=before, next_state=after)

    def transitions(self, rows: Rows) -> tuple[Array, Array, Array]:
        """The states, controls and next states. No angle wraps within a step."""
        before, after = self.states(rows.before), self.states(rows.after)
        # A step of over half a turn looks like a shorter one backwards, until speeds are heeded.
        expected = before.copy()
        expected[:, self.positions] += self.dt * (before + after)[:, self.speeds] / 2
        after -= whole_turns(after - expected, self.wraps)
        if self.hardware.speed_sensor == "none":  # Differences stand in.
            speeds = (after - before)[:, self.positions] / self.dt
            after[:, self.speeds] = before[:, self.speeds] = speeds
            before[1:, self.speeds][rows.follows] = speeds[:-1][rows.follows]
        return before, self.controls(rows.actions, before), after

    def context(self, observations: Array) -> Array:
        """What holds still within an episode: the goals, then each derived entry's constant."""
        goals = observations[..., self.goals]
        if not len(self.derived):
            return goals
        worked_out = self._worked_out(self.states(np.atleast_2d(observations)))
        constants = observations[..., self.derived] - worked_out.reshape(*goals.shape[:-1], -1)
        return np.concatenate([goals, constants], axis=-1)

    def step(self, observation: Array) -> int | None:
        """The index of the step about to be taken, if there is a clock."""
        if self.clock is None:
            return None
        entry, zero, tick, deadline = self.clock
        step = max(round((float(observation[entry]) - zero) / tick), 0)
        return min(step, deadline - 1) if deadline else step

    def observations(self, states: Array, context: Array, step: Indices) -> Array:
        """The inverse of ``states``, ``context`` and ``step``."""
        # An entry a row, so that each is written in one piece.
        result = np.empty((self.size, len(states)))
        readings = self._unmixing.T @ states[:, : len(self.entries)].T
        for k in np.flatnonzero(self._lone_wraps):
            half = np.pi / abs(self.mixing[k, k])
            readings[k] = (readings[k] + half) % (2 * half) - half
        result[self.entries[self.observed]] = (readings + self.offset[:, None])[self.observed]
        for (cosine, sine), middle, radius in zip(self.pairs, *self.ellipses, strict=True):
            result[sine] = middle[1] + radius[1] * np.sin(result[cosine])
            result[cosine] = middle[0] + radius[0] * np.cos(result[cosine])
        constants = np.atleast_2d(context).T
        result[self.goals] = constants[: len(self.goals)]
        if len(self.derived):
            result[self.derived] = self._worked_out(states).T + constants[len(self.goals) :]
        if self.clock:
            result[self.clock.entry] = self.clock.zero + self.clock.tick * step
        return result.T

    def idle(self, states: Array) -> Array:
        """The previous controls if observations show them, or else none."""
        if self.carries:
            return states[..., self.previous]
        return np.zeros((*states.shape[:-1], len(self.limits)))

    def controls(self, actions: Array, states: Array) -> Array:
        """The controls that actions from −1 to 1 command."""
        if self.rate:
            actions = states[..., self.previous] / self.limits + self.rate * actions
        return self.limits * np.clip(actions, -1, 1)

    def actions(self, controls: Array, states: Array) -> Array:
        """The actions from −1 to 1 that come nearest to commanding these controls."""
        if self.rate:
            controls = (controls - states[..., self.previous]) / self.rate
        return np.clip(controls / self.limits, -1, 1)

    @cached_property
    def roles(self) -> Indices:
        """What each of the ``variables`` is."""
        state = np.full(self.moving, role.OTHER)
        state[: self.positions.stop], state[self.speeds] = role.POSITION, role.SPEED
        state[: self.angles][self.wraps] = role.WRAPPING
        m = len(self.limits)
        counts = m, m * self.carries, len(self.derived), len(self.goals), self.clock is not None
        kinds = role.CONTROL, role.PREVIOUS, role.DERIVED, role.GOAL, role.PHASE
        return np.append(state, np.repeat(kinds, counts))

    def variables(
        self, states: Array, controls: Array, before: Array, context: Array, step: Indices
    ) -> Array:
        """All that a reward may depend on. The previous controls come from the state ``before``."""
        n, m, goals = self.moving, len(self.limits), len(self.goals)
        Z, at = np.empty((len(states), len(self.roles))), len(self.entries) + m
        Z[:, :n], Z[:, n : n + m] = states[:, :n], controls
        Z[:, n + m : at] = before[:, self.previous]
        if derived := len(self.derived):
            Z[:, at : at + derived] = self._worked_out(states) + context[..., goals:]
        Z[:, at + derived : at + derived + goals] = context[..., :goals]
        if self.clock:
            Z[:, -1] = step / (self.clock.deadline or 1)
        return Z

    def slopes(self, directions: Array, states: Array) -> Array:
        """The derivatives of ``variables`` @ directionsᵀ by the state and both controls."""
        at = len(self.entries) + len(self.limits)
        slopes = directions[:, :at]
        for k, function in enumerate(self.kinematics):
            if directions[:, at + k].any():
                by_state = np.zeros((len(states), 1, at))
                by_state[:, 0, : self.moving] = (
                    function.expand(states[:, : self.moving])[1] @ function.directions
                )
                slopes = slopes + directions[:, at + k, None] * by_state
        return slopes

    def with_wraps_seen(self, before: Array, after: Array) -> Self:
        """The space in which any joint's angle that jumps by a turn in this step wraps."""
        if self.wraps.all():
            return self
        first, second = self.states(before), self.states(after)
        jumps = (second - first)[self.positions] - self.dt * (first + second)[self.speeds] / 2
        wraps = self.wraps | (np.abs(np.abs(jumps) - TURN) < 0.5)
        return dataclasses.replace(self, wraps=wraps) if (wraps != self.wraps).any() else self

    def to_data(self) -> Data:
        data = {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}
        kinematics = [function.to_data() for function in self.kinematics]
        clock, hardware = self.clock and self.clock._asdict(), self.hardware.to_data()
        return data | {"kinematics": kinematics, "clock": clock, "hardware": hardware}

    @classmethod
    def from_data(cls, data: Data) -> Self:
        kinematics = tuple(Terms(**function) for function in data["kinematics"])
        clock = data["clock"] and Clock(**data["clock"])
        hardware = Hardware.from_data(data["hardware"])
        return dataclasses.replace(
            cls(**data), kinematics=kinematics, clock=clock, hardware=hardware
        )

    @cached_property
    def _unmixing(self) -> Array:
        return np.asarray(np.linalg.inv(self.mixing), dtype=float)

    @cached_property
    def _lone_wraps(self) -> Mask:
        """The angles that wrap within one entry."""
        return self.wraps & ~np.isin(self.entries[: self.angles], self.pairs)

    def _worked_out(self, states: Array) -> Array:
        values = [function.values(states[:, : self.moving]) for function in self.kinematics]
        return np.reshape(values, (-1, len(states))).T
