"""How the basketball and racquet tasks begin, step, score and are observed."""

import math
from typing import Any

import numpy as np

from motorlearn.arrays import Array
from motorlearn.envs.kernels.blocks import Record
from motorlearn.envs.kernels.episodes import episode_kernel, state_type, stay
from motorlearn.envs.kernels.noise import normal_pair, uniform_pair
from motorlearn.inlining import clip, inlined, sincos, squared

GRAVITY = 9.81

MAX_LAUNCH_SPEED = 20.0
HOOP_HEIGHT = 0.6
HOOP_RADIUS = 0.5
FLOOR = -2.0  # Like the hoop's height, this is measured from the launch.

CYCLE_STEPS = 20
RACQUET_SPEED = 2.5
MAX_READING = 1000.0  # Of the ball's height and velocity. No drop comes near it.

SHOT_STATE = state_type("distance", "velocity_x", "velocity_y")
RACQUET_STATE = state_type(
    *("racquet_height", "racquet_velocity", "ball_height", "ball_velocity"),
    "release_step",
    "hit_cycle",  # The cycle of the latest hit, or -1
    "hit_phase",  # Of a hit in the last step, or NaN
)


@inlined
def launch(speed_action: Any, angle_action: Any) -> tuple[Any, Any]:
    """The intended speed and angle, for actions within [-1, 1]."""
    return (speed_action + 1) * (MAX_LAUNCH_SPEED / 2), (angle_action + 1) * (np.pi / 4)


@inlined
def fall_time(height: float, velocity: float) -> float:
    """When a ball ``height`` above a level, and rising at ``velocity``, falls through it."""
    impact = math.sqrt(velocity * velocity + 2 * GRAVITY * height)
    # Each form avoids subtracting nearly equal numbers.
    return (velocity + impact) / GRAVITY if velocity >= 0 else 2 * height / (impact - velocity)


@inlined
def shot_scores(distance: float, velocity_x: float, velocity_y: float) -> bool:
    if velocity_y * abs(velocity_y) < 2 * GRAVITY * HOOP_HEIGHT:  # It never gets that high.
        return False
    return abs(velocity_x * fall_time(-HOOP_HEIGHT, velocity_y) - distance) <= HOOP_RADIUS


@inlined
def _closest_approach(s: Record) -> float:
    """The least distance to the hoop's centre from the ball's highest point until the floor."""
    vx, apex = s.velocity_x, s.velocity_y / GRAVITY
    x, y = vx * apex - s.distance, 0.5 * GRAVITY * apex * apex - HOOP_HEIGHT
    # In time from the apex, the squared distance has a convex cubic as its slope. So Newton's
    # method, started at the floor, falls steadily to the only minimum that is not at an end.
    start, time = max(-apex, 0.0), fall_time(-FLOOR, s.velocity_y) - apex
    cubic, linear = 0.5 * squared(GRAVITY), vx * vx - GRAVITY * y
    for _ in range(100):
        slope = (cubic * time * time + linear) * time + x * vx
        curvature = 3 * cubic * time * time + linear
        if curvature <= 0 or slope <= 1e-13 * curvature or time <= start:
            break
        time = max(time - slope / curvature, start)
    at_start = squared(x + vx * start) + squared(y - 0.5 * GRAVITY * start * start)
    at_end = squared(x + vx * time) + squared(y - 0.5 * GRAVITY * time * time)
    return math.sqrt(min(at_start, at_end))


@inlined
def _begin_shot(p: Record, s: Record) -> None:
    s.distance = p.nearest + (p.farthest - p.nearest) * uniform_pair(s.key, 0)[0]
    s.velocity_x = s.velocity_y = 0.0


@inlined
def _settle_shot(p: Record, s: Record, action: Array) -> tuple[float, bool, bool]:
    speed, angle = launch(clip(action[0], 1.0), clip(action[1], 1.0))
    first, second = normal_pair(s.key, 1)
    speed *= 1 + p.speed_noise * first
    sin, cos = sincos(angle + p.angle_noise * second)
    s.velocity_x, s.velocity_y = speed * cos, speed * sin
    scores = shot_scores(s.distance, s.velocity_x, s.velocity_y)
    return (1.0 if scores else 0.0) if p.binary else -_closest_approach(s), True, scores


@inlined
def _observe_shot(p: Record, s: Record, out: Array) -> None:
    out[0], out[1] = s.distance, HOOP_HEIGHT


@inlined
def _begin_bounce(p: Record, s: Record) -> None:
    height, release = uniform_pair(s.key, 0)
    s.racquet_height, s.racquet_velocity = -0.5 * p.stroke, 0.0
    s.ball_height, s.ball_velocity = 2 * height, 0.0
    s.release_step, s.hit_cycle, s.hit_phase = np.floor(CYCLE_STEPS * release), -1.0, np.nan


@inlined
def _fly(p: Record, s: Record) -> tuple[float, bool]:
    """Move the ball through a step, in the racquet's frame. Return the pay and any second hit."""
    cycle, tick = divmod(s.step, CYCLE_STEPS)
    gap, velocity = max(s.ball_height - s.racquet_height, 0.0), s.ball_velocity - s.racquet_velocity
    left, reward, second_hit = p.dt, 0.0, False
    # The gap is concave in time, so the ball is hit only if it would end the step below.
    while gap + (velocity - 0.5 * GRAVITY * left) * left < 0:
        time = min(fall_time(gap, velocity), left)
        gap, velocity, left = 0.0, p.restitution * (GRAVITY * time - velocity), left - time
        phase = min((tick + 1 - left / p.dt) / CYCLE_STEPS, 1 - 2.0**-53)
        if np.isnan(s.hit_phase):
            s.hit_phase = phase
        if s.hit_cycle == cycle:
            left, second_hit = 0.0, True  # Play is over, so the ball stays on the racquet.
        else:
            s.hit_cycle, reward = cycle, 1 - 4 * squared(phase - 0.5)
    gap += (velocity - 0.5 * GRAVITY * left) * left
    s.ball_height = s.racquet_height + s.racquet_velocity * p.dt + gap
    s.ball_velocity = s.racquet_velocity + velocity - GRAVITY * left
    return reward, second_hit


@inlined
def _settle_bounce(p: Record, s: Record, action: Array) -> tuple[float, bool, bool]:
    s.racquet_velocity, s.hit_phase = RACQUET_SPEED * clip(action[0], 1.0), np.nan
    reward, lost = _fly(p, s) if s.step >= s.release_step else (0.0, False)
    s.racquet_height += s.racquet_velocity * p.dt
    cycle, tick = divmod(s.step + 1, CYCLE_STEPS)
    if tick == 0:
        s.racquet_height = -0.5 * p.stroke
        lost |= 0 <= s.hit_cycle < cycle - 1
    if tick == 0 or s.step + 1 == s.release_step:
        lost |= s.racquet_height > s.ball_height
    return reward, lost, not lost


@inlined
def _observe_bounce(p: Record, s: Record, out: Array) -> None:
    out[0], out[1] = s.step % CYCLE_STEPS / CYCLE_STEPS, s.racquet_height
    if len(out) == 4:
        out[2], out[3] = clip(s.ball_height, MAX_READING), clip(s.ball_velocity, MAX_READING)


@inlined
def _hit_phase(s: Record) -> Any:
    return s.hit_phase


SHOT = episode_kernel(_begin_shot, stay, _settle_shot, _observe_shot)
BOUNCE = episode_kernel(_begin_bounce, stay, _settle_bounce, _observe_bounce, _hit_phase)
