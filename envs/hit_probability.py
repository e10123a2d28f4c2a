"""A noisy shot's chance of scoring: closed form in the speed, and quadrature in the angle."""

import numpy as np
from scipy.special import ndtr

from motorlearn.arrays import Array
from motorlearn.envs.kernels.balls import GRAVITY, HOOP_HEIGHT, HOOP_RADIUS

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(10)
# The integral is cut wherever the angle or the speed is this many deviations from its mean.
_DEVIATIONS = np.array([-7.0, -3.5, -1.5, 0.0, 1.5, 3.5, 7.0])
_CHUNK = 256  # Shots at a time, to bound memory


def hit_probability(
    speeds: Array, angles: Array, distances: Array, speed_noise: float, angle_noise: float
) -> Array:
    """The chance for each intended speed and angle, and each distance. The three broadcast."""
    shape = np.broadcast_shapes(speeds.shape, distances.shape)
    shots = np.stack(np.broadcast_arrays(speeds, angles, distances)).reshape(3, -1, 1)
    chances = np.zeros(shots.shape[1])
    # Large noise can turn the angle by half turns, which is the same as reversing the speed.
    reach = int(_DEVIATIONS[-1] * angle_noise / np.pi + 0.5)
    for first in range(0, len(chances), _CHUNK):
        speed, angle, distance = shots[:, first : first + _CHUNK]
        for turns in range(-reach, reach + 1):
            with np.errstate(divide="ignore", invalid="ignore"):
                chances[first : first + _CHUNK] += _integrate(
                    (-1) ** turns * speed, angle + turns * np.pi, distance, speed_noise, angle_noise
                )
    return chances.clip(0, 1).reshape(shape)


def _integrate(
    speed: Array, angle: Array, distance: Array, speed_noise: float, angle_noise: float
) -> Array:
    """Each array is a column."""
    spread = speed_noise * abs(speed)
    if angle_noise == 0:
        return _chance_at(angle, speed, spread, distance)[:, 0]
    lowest = np.arctan(2 * HOOP_HEIGHT / (distance + HOOP_RADIUS))
    cuts = [
        angle + angle_noise * _DEVIATIONS,
        *_edge_angles(speed + spread * _DEVIATIONS, distance),
    ]
    low = np.maximum(lowest, cuts[0][:, :1])
    high = np.maximum(low, np.minimum(np.pi / 2, cuts[0][:, -1:]))
    edges = np.sort(np.nan_to_num(np.hstack(cuts)).clip(low, high))
    shot, piece = np.nonzero(np.diff(edges))
    start, end = edges[shot, piece, None], edges[shot, piece + 1, None]
    nodes = (start + end) / 2 + (end - start) / 2 * _NODES
    density = np.exp(-0.5 * ((nodes - angle[shot]) / angle_noise) ** 2)
    values = density * _chance_at(nodes, speed[shot], spread[shot], distance[shot]) * (end - start)
    total = np.bincount(shot, values @ _WEIGHTS, len(speed))
    return np.asarray(total / (2 * angle_noise * np.sqrt(2 * np.pi)))


def _chance_at(angle: Array, speed: Array, spread: Array, distance: Array) -> Array:
    """The chance at an exact angle, where the speeds that score form one interval."""
    slope, far = np.tan(angle), distance + HOOP_RADIUS
    # The slowest shot that gets to the hoop's height just touches it, at 2·height/slope.
    near = np.maximum(distance - HOOP_RADIUS, 2 * HOOP_HEIGHT / slope)
    slowest, fastest = (
        x * np.sqrt(GRAVITY * (1 + slope**2) / (2 * (x * slope - HOOP_HEIGHT))) for x in (near, far)
    )
    chance = ndtr((fastest - speed) / spread) - ndtr((slowest - speed) / spread)
    return np.where((angle > 0) & (angle < np.pi / 2) & (near < far), np.nan_to_num(chance), 0.0)


def _edge_angles(speeds: Array, distance: Array) -> list[Array]:
    """The angles at which these speeds start or stop scoring, or NaN, and the integrand's kink."""
    reach = speeds**2 / GRAVITY
    angles = [
        np.arcsin(np.sqrt(2 * HOOP_HEIGHT / reach)),
        np.arctan(2 * HOOP_HEIGHT / (distance - HOOP_RADIUS)),
    ]
    for x in (distance - HOOP_RADIUS, distance + HOOP_RADIUS):
        root = np.sqrt(reach**2 - 2 * HOOP_HEIGHT * reach - x**2)
        angles += [np.arctan((reach + root) / x), np.arctan((reach - root) / x)]
    return angles
