"""The basketball environment."""

from typing import Any, ClassVar

import numpy as np
from gymnasium.error import ResetNeeded

from motorlearn.arrays import Array, Data
from motorlearn.envs.checks import as_floats, check_numbers, one_line
from motorlearn.envs.kernels import balls
from motorlearn.envs.kernels.episodes import options_record
from motorlearn.envs.single import MotorEnv
from motorlearn.options import check_choice, check_number
from motorlearn.task import ShotTask

_NEAREST, _FARTHEST = 0.6, 40.0  # From just clear of the launch to the longest throw


class Basketball(MotorEnv):
    """Choose one shot's launch speed, 0 to 20 m/s, and angle, 0 to π/2 (thesis 5.3).

    It scores if the ball descends through the hoop's height within 0.5 m of its centre. The
    observation is the hoop's distance and height.

    Options:
        distance: In metres, or a range to draw from at each reset.
        speed_noise, angle_noise: Standard deviations, as a fraction of the speed and in radians.
        feedback: "binary" pays 1 or 0. "distance" pays minus the ball's closest approach.
    """

    defaults: ClassVar[Data] = {
        "distance": 5.0,
        "speed_noise": 0.05,
        "angle_noise": 0.1,
        "feedback": "binary",
    }
    kernel = balls.SHOT
    state_type = balls.SHOT_STATE
    state_fields = ("distance",)
    drawn = ("velocity_x", "velocity_y")
    task: ShotTask

    def _configure(self, options: Data) -> None:
        count = 1 if as_floats("distance", options["distance"]).ndim == 0 else 2
        distances = check_numbers("distance", options["distance"], count, _NEAREST, _FARTHEST)
        if distances[0] > distances[-1]:
            raise ValueError(f"distance must run from near to far, not {options['distance']!r}.")
        feedback = check_choice("feedback", options["feedback"], ["binary", "distance"])
        self.task = ShotTask(binary=feedback == "binary")
        self.parameters = options_record(
            nearest=distances[0],
            farthest=distances[-1],
            speed_noise=check_number("speed_noise", options["speed_noise"], 0, 1),
            angle_noise=check_number("angle_noise", options["angle_noise"], 0, 1),
            binary=self.task.binary,
        )
        self._set_spaces(2, [0.0, 0.0], [_FARTHEST, 1.0])

    def starting_fields(self, state: Any) -> dict[str, float]:
        return {"distance": check_numbers("state (the distance)", state, 1, _NEAREST, _FARTHEST)[0]}

    def hit_probability(self, actions: Any, distance: Any = None) -> float | Array:
        """The exact chance that an action, or each of a batch, scores. It is for scoring only.

        ``distance`` is one for all or one for each, and by default this episode's.
        """
        from motorlearn.envs.hit_probability import hit_probability  # SciPy is slow to import.

        p, numbers = self.parameters[0], as_floats("actions", actions)
        if numbers.shape[-1:] != (2,) or not np.isfinite(numbers).all():
            raise ValueError(f"An action must be two finite numbers, not {one_line(actions)}.")
        if distance is None:
            if self._keyed_by is None and p["nearest"] < p["farthest"]:
                raise ResetNeeded("The distance is drawn by reset(): call it, or pass a distance.")
            distance = self.state[0] or p["nearest"]
        distances = as_floats("distance", distance)
        check_numbers("distance", distances.ravel(), distances.size, _NEAREST, _FARTHEST)
        speeds, angles = balls.launch(*np.moveaxis(numbers.clip(-1, 1), -1, 0))
        chances = hit_probability(speeds, angles, distances, p["speed_noise"], p["angle_noise"])
        return chances if chances.ndim else float(chances)
