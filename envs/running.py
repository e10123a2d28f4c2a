"""The two running machines: their options, spaces and descriptions."""

from typing import Any, ClassVar

import numpy as np

from motorlearn.arrays import Array, Data
from motorlearn.envs.checks import as_floats, check_numbers, one_line
from motorlearn.envs.kernels import hopper, running
from motorlearn.envs.kernels.episodes import options_record
from motorlearn.envs.kernels.running import MAX_READING, MOTION
from motorlearn.envs.single import MotorEnv
from motorlearn.kernel import Kernel
from motorlearn.options import check_choice, check_number
from motorlearn.servos import MAX_PLACEMENT, MAX_THRUST, MAX_TORQUE
from motorlearn.task import RunningTask

MAX_DESIRED = 10.0  # m/s
_MOST_STAGES = 500
_SHARED: Data = {"body_mass": 10.0, "body_inertia": 10.0, "stiffness": 1000.0}


class RunningEnv(MotorEnv):
    """Raibert's one-legged hopper, which is to follow a series of desired speeds without falling.

    Options:
        body_mass, body_inertia, stiffness: In kg, kg·m² and N/m.
        speeds: The desired speeds, which share the episode equally. "random" draws as many as the
            default has at each reset, by steps of up to 1 m/s within −1 to 2.
    """

    kernel = running.RUNNING
    state_type = running.STATE
    state_fields = MOTION
    drawn = ("control1", "control2", "desired", "substeps", "fallen")
    task: RunningTask
    description: ClassVar[RunningTask]

    def _configure(self, options: Data) -> None:
        self.task = self.description
        # A lighter body would make the leg's stop too stiff for substeps of 1 ms.
        self.machine = hopper.Machine(
            check_number("body_mass", options["body_mass"], 1, 1000),
            check_number("body_inertia", options["body_inertia"], 1, 1000),
            check_number("stiffness", options["stiffness"], 1, 100_000),
        )
        drawn = isinstance(options["speeds"], str)
        if drawn:
            check_choice("speeds", options["speeds"], ["random"])
        speeds = self._check_speeds((self.defaults if drawn else options)["speeds"])
        self.parameters = options_record(
            **self.machine._asdict(),
            hops=self.task.hops,
            horizon=self.task.horizon,
            tolerance=self.task.tolerance,
            random_speeds=drawn,
            stages=len(speeds),
            speeds=np.resize(speeds, _MOST_STAGES),
        )
        high = np.append(np.full(len(self.task.observation) - 1, MAX_READING), MAX_DESIRED)
        self._set_spaces(len(self.task.limits), -high, high)

    def _check_speeds(self, value: Any) -> Array:
        count = as_floats("speeds", value).size
        if not 0 < count <= self.task.horizon:
            raise ValueError(
                f"speeds must hold 1 to {self.task.horizon} numbers, not {one_line(value)}."
            )
        return check_numbers("speeds", value, count, -MAX_DESIRED, MAX_DESIRED)

    def starting_fields(self, state: Any) -> dict[str, float]:
        values = check_numbers("state (x, z, θ, φ, r, then their rates)", state, 10, -1e6, 1e6)
        check_numbers("The state after x", values[1:], 9, -100, 100)
        check_number("The state's leg length", values[4], 0, 1.5)
        return dict(zip(MOTION, values.tolist(), strict=True))

    def true_dynamics(self) -> Kernel:
        """The exact step from (motion, control) to motion, which is all NaN after a fall.

        The motion is the observation without the desired speed, then the task's ``hidden`` entries.
        It is for the oracle and for scoring. No learner may use it.
        """
        step = hopper.HOP_STEP if self.task.hops else hopper.TORQUE_STEP
        return Kernel(step, np.array(self.machine), differentiable=False)


class RunningMachine(RunningEnv):
    """Choose where to put the foot, once a hop. Servos do the rest. See :class:`RunningEnv`."""

    defaults = _SHARED | {"speeds": (0.5, 1.0, 1.5, 2.0, 1.0, 0.0, -1.0, 0.0)}
    description = RunningTask(
        hops=True,
        horizon=40,
        tolerance=0.25,
        limits=(MAX_PLACEMENT,),
        observation=("height", "speed", *MOTION[2:4], *MOTION[7:9], "desired_speed"),
        hidden=("leg_stretch", "leg_length_rate", "upward_speed"),
    )


class RunningMachineTorque(RunningEnv):
    """Choose the hip torque and the leg's thrust every 0.02 s. See :class:`RunningEnv`."""

    defaults = _SHARED | {"speeds": (0.5, 1.0, 1.5, 2.0, 1.0)}
    description = RunningTask(
        hops=False,
        horizon=500,
        tolerance=0.5,
        limits=(MAX_TORQUE, MAX_THRUST),
        observation=(*MOTION[1:], "speed", "desired_speed"),
    )
