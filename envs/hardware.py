"""The options that make an arm behave like hardware, and their checks."""

import math
from typing import NamedTuple

from motorlearn.arrays import Data
from motorlearn.envs.kernels.arm_physics import DT
from motorlearn.envs.kernels.hardware import MAX_DELAY, SPEED_SENSORS
from motorlearn.envs.kernels.hardware_physics import FINENESS, SLIP_SPEED
from motorlearn.options import check_choice, check_number

_MOST_SUBSTEPS = 1000  # In a step of an arm that dry friction holds still
_FINEST_ENCODER = 1e-12


class Hardware(NamedTuple):
    """The options, whose defaults are an ideal arm's. :class:`ArmEnv` explains them."""

    delay: float = 0.0
    motor_lag: float = 0.0
    dry_friction: float = 0.0
    encoder_step: float = 0.0
    speed_sensor: str = "exact"

    @property
    def exact_sensors(self) -> bool:
        return self.encoder_step == 0 and self.speed_sensor == "exact"

    def parameters(self, least_inertia: float) -> dict[str, float]:
        """The options as the kernel reads them."""
        steps = math.floor(self.delay / DT + 1e-9)  # So that 0.06 s is three whole steps
        return {
            "delay_steps": steps,
            "delay_rest": max(self.delay - steps * DT, 0.0),
            "motor_lag": self.motor_lag,
            "dry_friction": self.dry_friction,
            "braking": self.dry_friction / least_inertia,
            "encoder_step": self.encoder_step,
            "speed_sensor": SPEED_SENSORS.index(self.speed_sensor),
        }


def read_hardware(options: Data, least_inertia: float) -> Hardware:
    """Check the options, for an arm whose mass matrix has no eigenvalue below ``least_inertia``."""
    sensor = options["speed_sensor"]  # The command line reads the word none as None.
    hardware = Hardware(
        check_number("delay", options["delay"], 0, MAX_DELAY),
        check_number("motor_lag", options["motor_lag"], 0, 1),
        check_number("dry_friction", options["dry_friction"], 0),
        check_number("encoder_step", options["encoder_step"], 0, 1),
        check_choice("speed_sensor", "none" if sensor is None else sensor, SPEED_SENSORS),
    )
    if 0 < hardware.encoder_step < _FINEST_ENCODER:
        raise ValueError(f"encoder_step must be 0, or at least {_FINEST_ENCODER:g}.")
    most = _MOST_SUBSTEPS * FINENESS * SLIP_SPEED * least_inertia / DT
    if hardware.dry_friction > most:
        raise ValueError(
            f"dry_friction must be at most {most:.3g} with these masses and lengths, "
            f"or a step needs over {_MOST_SUBSTEPS:,} substeps."
        )
    return hardware
