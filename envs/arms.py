"""The five arm environments: their options, spaces and descriptions."""

import math
from typing import Any, ClassVar

import numpy as np

from motorlearn.arm_objectives import (
    BalanceObjective,
    CircleObjective,
    MoveObjective,
    SwingObjective,
    circle_motion,
    hand_motion,
)
from motorlearn.arrays import Array, Data
from motorlearn.envs.checks import as_floats, check_numbers
from motorlearn.envs.hardware import Hardware, read_hardware
from motorlearn.envs.kernels import arms, hardware
from motorlearn.envs.kernels.arm_physics import (
    DT,
    MAX_SPEED,
    TRUE_STEPS,
    make_body,
    one_link,
    two_links,
)
from motorlearn.envs.kernels.episodes import EpisodeKernel, options_record
from motorlearn.envs.kernels.hardware_physics import DRY_STEP, SLIP_SPEED
from motorlearn.envs.single import MotorEnv
from motorlearn.kernel import Kernel
from motorlearn.objective import Objective
from motorlearn.options import check_choice, check_number
from motorlearn.task import ArmTask

_NOISES = ("start_noise", "torque_noise", "sensor_noise")
_SHARED: Data = {"masses": 1.0, "lengths": 1.0, "gravity": 9.81, "friction": 0.0}
_SHARED |= dict.fromkeys(_NOISES, 0.0) | Hardware()._asdict()
# The parameters that only some tasks have. The rest have zeros, so one kernel can read them all.
_EXTRAS = ["random_goal", "torque1", "torque2", "goal1", "goal2", "hold1", "hold2"]
_EXTRAS += ["centre_x", "centre_y", "radius"]
_MAX_START_ANGLE = 700.0  # No episode gets from here to the edge of the observation space.
_HANGING = (-math.pi / 2, 0.0)
_MOTION = ("angle", "angle", "speed", "speed")


class ArmEnv(MotorEnv):
    """An arm in a vertical plane, driven by joint torques that are held for 0.02 s a step.

    The first angle is measured anticlockwise from the horizontal, the second from the first link.

    Options:
        masses, lengths: One value a link, or one for all.
        gravity, friction: In m/s², and viscous in N·m·s/rad.
        start_noise: Standard deviation added to the starting angles and speeds.
        torque_noise: The same for each driven torque, as a fraction of its limit.
        sensor_noise: The same for the observed angles and speeds.
        delay: Seconds from a command to its arrival at the motor.
        motor_lag: The time constant with which the torque follows the command.
        dry_friction: Coulomb friction at each joint in N·m, times tanh(q̇ / 0.02).
        encoder_step: Observed angles are rounded to multiples of it.
        speed_sensor: "exact", "differenced" from the observed angles, or "none".
    """

    drawn = ("angle2", "applied1", "applied2", "goal1", "goal2")
    limits: ClassVar[tuple[float, ...]]  # N·m, one a joint; zero where it is passive
    horizon: ClassVar[int]
    hardware_task: ClassVar[int]  # Which task the hardware kernel is to score and observe
    task: ArmTask

    def _configure(self, options: Data) -> None:
        self.links = len(self.limits)
        masses, self.lengths = self._per_link("masses"), self._per_link("lengths")
        gravity = check_number("gravity", options["gravity"], -1000, 1000)
        friction = check_number("friction", options["friction"], 0)
        self._body = make_body(masses, self.lengths, gravity, friction)
        self._check_step_size()
        self._hardware = read_hardware(options, self._least_inertia())
        self._ideal = self._hardware == Hardware()
        self.state_type = arms.STATE if self._ideal else hardware.STATE
        joints = range(1, self.links + 1)
        self.state_fields = tuple(f"{name}{j}" for name in ("angle", "speed") for j in joints)

    def _per_link(self, name: str) -> Array:
        value = self.options[name]
        count = 1 if as_floats(name, value).ndim == 0 else self.links
        return np.resize(check_numbers(name, value, count, 0.001, 1000), self.links)

    def chosen_kernel(self) -> EpisodeKernel:
        return type(self).kernel if self._ideal else hardware.KERNEL

    def _least_inertia(self) -> float:
        """The least eigenvalue of the mass matrix, which a straight arm has."""
        (m11, m12, m22), _ = two_links(self._body, (0.0, 0.0), (0.0, 0.0))
        return float(np.linalg.eigvalsh([[m11, m12], [m12, m22]])[0] if self.links == 2 else m11)

    def _check_step_size(self) -> None:
        """Refuse an arm whose motion steps of DT cannot follow: the results would be wrong."""
        body, least = self._body, self._least_inertia()
        if body.friction * DT > 2.5 * least:  # RK4 is unstable from 2.79.
            raise ValueError(
                f"friction must be at most {2.5 * least / DT:.3g} with these masses and lengths, "
                f"or steps of {DT} s are unstable."
            )
        if (self.limits[-1] + abs(body.weight2 or body.weight1)) * DT > 10 * MAX_SPEED * least:
            raise ValueError(
                f"These masses and lengths are too small for torques of {self.limits[-1]:g} N·m "
                f"and this gravity: one step could add over {10 * MAX_SPEED:g} rad/s."
            )

    def _describe(
        self,
        objective: Objective,
        observation: tuple[str, ...],
        start: Any,
        speeds: Any = (0.0, 0.0),
        torque_rate: float | None = None,
        **extras: float,
    ) -> None:
        """Finish ``_configure``. ``extras`` are the task's own parameters."""
        noises = {name: check_number(name, self.options[name], 0, 10) for name in _NOISES}
        driven = tuple(joint for joint, limit in enumerate(self.limits) if limit)
        limits = tuple(self.limits[joint] for joint in driven)
        noisy = noises["sensor_noise"] > 0 or not self._hardware.exact_sensors
        if self._hardware.speed_sensor == "none":
            observation = tuple(entry for entry in observation if entry != "speed")
        self.task = ArmTask(
            objective, DT, self.horizon, observation, limits, driven, torque_rate, noisy
        )
        self.parameters = options_record(
            links=self.links,
            horizon=self.horizon,
            torque_rate=torque_rate or 0.0,
            **self._body._asdict(),
            **noises,
            **_by_joint(limit=self.limits, length=self.lengths, angle=start, speed=speeds),
            **dict.fromkeys(_EXTRAS, 0.0) | extras,
            **self._hardware.parameters(self._least_inertia()),
            task=self.hardware_task,
        )
        high = np.array(self._bounds())
        self._set_spaces(len(driven), np.where(np.equal(observation, "clock"), 0, -high), high)

    def _bounds(self) -> list[float]:
        bounds = {"angle": arms.MAX_ANGLE, "speed": MAX_SPEED, "cos": 1, "sin": 1, "clock": 1}
        return [float(bounds[entry]) for entry in self.task.observation]

    def starting_fields(self, state: Any) -> dict[str, float]:
        values = check_numbers("state (angles, then speeds)", state, 2 * self.links)
        angles, speeds = values.reshape(2, -1).tolist()
        check_numbers("The state's angles", angles, self.links, -_MAX_START_ANGLE, _MAX_START_ANGLE)
        check_numbers("The state's speeds", speeds, self.links, -MAX_SPEED, MAX_SPEED)
        return dict(zip(self.state_fields, values, strict=True))

    def true_dynamics(self) -> Kernel:
        """The exact, noise-free step from (angles, speeds, driven torques) to (angles, speeds).

        The torques are those at the joints: it has dry friction, but no delay or lag. It is for
        the oracle and for scoring. No learner may use it.
        """
        if self._hardware.dry_friction:
            p = self.parameters[0]
            constants = [*self._body, self.links, p["dry_friction"], p["braking"]]
            return Kernel(DRY_STEP, np.array(constants), differentiable=False)
        return Kernel(TRUE_STEPS[self.links], np.array(self._body), differentiable=False)

    def true_torque(self, angles: Any, speeds: Any, accelerations: Any) -> Array:
        """The inverse dynamics, for scoring only. Each array's last axis runs over all joints."""
        given = {"angles": angles, "speeds": speeds, "accelerations": accelerations}
        arrays = np.broadcast_arrays(*(as_floats(name, value) for name, value in given.items()))
        if arrays[0].shape[-1:] != (self.links,):
            raise ValueError(f"The last axis must have one entry a joint, not {arrays[0].shape}.")
        q, v, a = ((array[..., 0], array[..., -1]) for array in arrays)
        (m11, m12, m22), bias = (one_link if self.links == 1 else two_links)(self._body, q, v)
        torques = (m11 * a[0] + m12 * a[1] + bias[0], m12 * a[0] + m22 * a[1] + bias[1])
        dry = self._hardware.dry_friction * np.tanh(arrays[1] / SLIP_SPEED)
        return np.asarray(np.stack(torques[: self.links], axis=-1) + dry)

    def _reach(self, name: str, hand: Any) -> Array:
        """The joint angles, with q₂ ≥ 0, that put the hand at a point."""
        (x, y), (l1, l2) = check_numbers(name, hand, 2), self.lengths
        distance = math.hypot(x, y)
        if not abs(l1 - l2) - 1e-12 <= distance <= l1 + l2 + 1e-12:
            raise ValueError(
                f"{name} ({x:g}, {y:g}) is unreachable: it is {distance:.4g} m from the shoulder, "
                f"and the arm reaches from {abs(l1 - l2):g} to {l1 + l2:g} m."
            )
        elbow = math.acos(np.clip((x**2 + y**2 - l1**2 - l2**2) / (2 * l1 * l2), -1, 1))
        offset = math.atan2(l2 * math.sin(elbow), l1 + l2 * math.cos(elbow))
        return np.array([math.atan2(y, x) - offset, elbow])


def _by_joint(**quantities: Any) -> dict[str, float]:
    """Number each quantity's values by joint. A missing second joint has zeros."""
    return {
        f"{name}{joint + 1}": [*values, 0.0][joint]
        for name, values in quantities.items()
        for joint in range(2)
    }


class MoveEnv(ArmEnv):
    """Go from rest to rest in one second with the least change of torque.

    The observation is the angles, speeds, previous torques, goal angles, the torques that hold the
    arm at the goal, and the elapsed fraction.

    Options:
        start, goal: An angle for one link, a hand position for two. ``goal="random"`` draws each
            goal angle within 1 rad of its start at each reset.
        control: "torque", or "torque_rate", which adds 0.1 × limit × action to the torque.
    """

    horizon = 50

    def _configure(self, options: Data) -> None:
        super()._configure(options)
        control = check_choice("control", options["control"], ["torque", "torque_rate"])
        drawn = isinstance(options["goal"], str) and check_choice(
            "goal", options["goal"], ["random"]
        )
        start = self._posture("start")
        goal = start if drawn else self._posture("goal")
        torque, hold = self.true_torque([start, goal], 0.0, 0.0)
        entries = ("angle", "speed", "torque", "context", "context")
        self._describe(
            MoveObjective(self.links, DT, self.horizon),
            (*(entry for entry in entries for _ in range(self.links)), "clock"),
            start,
            torque_rate=0.1 if control == "torque_rate" else None,
            random_goal=bool(drawn),
            **_by_joint(torque=torque, goal=goal, hold=hold),
        )

    def _posture(self, name: str) -> Array:
        if self.links == 2:
            return self._reach(name, self.options[name])
        return check_numbers(name, self.options[name], 1, -_MAX_START_ANGLE, _MAX_START_ANGLE)

    def _bounds(self) -> list[float]:
        # A heavy arm may need more than its limits to be held still. The margin covers rounding.
        level = np.zeros(self.links)
        torques = np.maximum(self.limits, 1.001 * abs(self.true_torque(level, level, level)))
        angles = [arms.MAX_ANGLE] * self.links
        speeds = [MAX_SPEED] * self.task.observation.count("speed")
        return [*angles, *speeds, *torques, *angles, *torques, 1.0]


class OneLinkArm(MoveEnv):
    """Raise a point mass on a rod (thesis 4.5.1). See :class:`MoveEnv` and :class:`ArmEnv`."""

    defaults = _SHARED | {"start": 0.0, "goal": math.pi / 2, "control": "torque"}
    kernel = arms.ONE_LINK_MOVE
    hardware_task = hardware.ONE_LINK_MOVE
    limits = (30.0,)


class TwoLinkArm(MoveEnv):
    """Move two uniform rods (thesis 4.5.2). See :class:`MoveEnv` and :class:`ArmEnv`."""

    defaults = _SHARED | {"start": (1.4, -0.6), "goal": (1.4, 0.6), "control": "torque"}
    kernel = arms.TWO_LINK_MOVE
    hardware_task = hardware.TWO_LINK_MOVE
    limits = (40.0, 20.0)


class TwoLinkCircle(ArmEnv):
    """Follow a circle with the hand for one turn, starting on it at its velocity (thesis 4.5.3).

    The observation is the angles, the speeds and the elapsed fraction.

    Options:
        centre, radius: In metres from the shoulder. See also :class:`ArmEnv`.
    """

    defaults = _SHARED | {"centre": (1.2, 0.0), "radius": 0.3}
    kernel = arms.CIRCLE
    hardware_task = hardware.CIRCLE
    limits = (40.0, 20.0)
    horizon = 50

    def _configure(self, options: Data) -> None:
        super()._configure(options)
        x, y = check_numbers("centre", options["centre"], 2).tolist()
        radius = check_number("radius", options["radius"], 0)
        l1, l2 = self.lengths.tolist()
        nearest, farthest = abs(math.hypot(x, y) - radius), math.hypot(x, y) + radius
        if not abs(l1 - l2) < nearest <= farthest < l1 + l2:
            raise ValueError(
                f"The circle is unreachable: centre and radius put it {nearest:.4g} to "
                f"{farthest:.4g} m from the shoulder, and it must lie between {abs(l1 - l2):g} and "
                f"{l1 + l2:g} m."
            )
        reference = circle_motion((x, y), radius, 0.0)
        start = self._reach("The circle's start", reference[:2])
        jacobian = hand_motion((l1, l2), (start[0], start[1]), (np.eye(2)[0], np.eye(2)[1]))[2:]
        speeds = np.linalg.solve(jacobian, reference[2:])
        if abs(speeds).max() > MAX_SPEED:
            raise ValueError(f"The circle starts too fast: a joint would pass {MAX_SPEED:g} rad/s.")
        objective = CircleObjective((l1, l2), (x, y), radius, DT)
        self._describe(
            objective, (*_MOTION, "clock"), start, speeds, centre_x=x, centre_y=y, radius=radius
        )


class SwingUp(ArmEnv):
    """The gymnast (thesis 4.7): end with the first link as high as can be after three seconds.

    Only the second joint is driven, and it should stay within [0, π]. The observation is the
    angles, the speeds and the elapsed fraction. For the options see :class:`ArmEnv`.
    """

    defaults = _SHARED
    kernel = arms.SWING
    hardware_task = hardware.SWING
    limits = (0.0, 7.0)
    horizon = 150

    def _configure(self, options: Data) -> None:
        super()._configure(options)
        self._describe(SwingObjective(DT, self.horizon), (*_MOTION, "clock"), _HANGING)


class SwingUpBalance(ArmEnv):
    """Swing up and balance, with only the second joint driven.

    The observation is cos q₁, sin q₁, cos q₂, sin q₂ and the speeds. For the options see
    :class:`ArmEnv`.
    """

    defaults = _SHARED
    kernel = arms.BALANCE
    hardware_task = hardware.BALANCE
    limits = (0.0, 10.0)
    horizon = 250

    def _configure(self, options: Data) -> None:
        super()._configure(options)
        objective = BalanceObjective(tuple(self.lengths.tolist()), DT)
        self._describe(objective, ("cos", "sin", "cos", "sin", "speed", "speed"), _HANGING)
