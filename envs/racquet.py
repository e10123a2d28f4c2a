"""The racquet environment."""

import math
from typing import Any, ClassVar

from motorlearn.arrays import Data
from motorlearn.envs.checks import check_numbers
from motorlearn.envs.kernels import balls
from motorlearn.envs.kernels.balls import CYCLE_STEPS, GRAVITY, MAX_READING, RACQUET_SPEED
from motorlearn.envs.kernels.episodes import options_record
from motorlearn.envs.single import MotorEnv
from motorlearn.options import check_flag, check_number
from motorlearn.task import CycleTask

_CYCLES = 20
_ENTRIES = ("phase", "racquet_height", "ball_height", "ball_velocity")


class RacquetBounce(MotorEnv):
    """Keep a ball bouncing on a heavy racquet, with one hit a cycle, mid-cycle (thesis 5.4).

    The action is the racquet's velocity. A hit at phase φ pays 1 − 4(φ − 0.5)². The observation is
    the phase, the racquet's height, and the ball's height and velocity.

    Options:
        height, restitution: The steady bounce, which sets the period and the stroke.
        observe_ball: False drops the ball from the observation: the thesis's open-loop problem.
    """

    defaults: ClassVar[Data] = {"height": 1.0, "restitution": 0.9, "observe_ball": True}
    kernel = balls.BOUNCE
    state_type = balls.RACQUET_STATE
    state_fields = _ENTRIES[1:]
    drawn = ("racquet_velocity", "release_step")
    note = "hit_phase"
    task: CycleTask

    def _configure(self, options: Data) -> None:
        height = check_number("height", options["height"], 0.01, 10)
        restitution = check_number("restitution", options["restitution"], 0, 1)
        entries = _ENTRIES if check_flag("observe_ball", options["observe_ball"]) else _ENTRIES[:2]
        period = 2 * math.sqrt(2 * height / GRAVITY)
        dt, stroke = period / CYCLE_STEPS, 4 * height * (1 - restitution) / (1 + restitution)
        self.task = CycleTask(
            dt, CYCLE_STEPS, _CYCLES * CYCLE_STEPS, stroke, RACQUET_SPEED, entries
        )
        self.parameters = options_record(dt=dt, stroke=stroke, restitution=restitution)
        self.metadata["render_fps"] = 1 / dt
        self._farthest_start = stroke / 2 + 2
        high = [1.0, self._farthest_start + RACQUET_SPEED * period, MAX_READING, MAX_READING]
        high = high[: len(entries)]
        self._set_spaces(1, [0.0, *(-bound for bound in high[1:])], high)

    def starting_fields(self, state: Any) -> dict[str, float]:
        name = "state (racquet height, ball height, ball velocity)"
        values = check_numbers(name, state, 3, -MAX_READING, MAX_READING).tolist()
        check_number("The racquet's height", values[0], -self._farthest_start, self._farthest_start)
        if values[1] < values[0]:
            raise ValueError(f"The ball must not start below the racquet, as in {name} = {values}.")
        return dict(zip(self.state_fields, values, strict=True), release_step=0.0)
