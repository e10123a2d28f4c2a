"""The test functions of thesis section 3.5, with their boxes and the values that count as found."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from motorlearn.arrays import Array


@dataclass(frozen=True)
class Problem:
    """A function on a box, which is solved by a value within ``tolerance`` of ``minimum``."""

    function: Callable[[Array], float]
    bounds: tuple[tuple[float, float], ...]
    minimum: float
    tolerance: float

    @property
    def target(self) -> float:
        return self.minimum + self.tolerance

    def shifted(self, rng: np.random.Generator) -> Self:
        """Move the box by up to a tenth of its width, so that its centre gives nothing away."""
        box = np.array(self.bounds, dtype=float)
        box += rng.uniform(-0.1, 0.1, (len(box), 1)) * np.diff(box)
        return replace(self, bounds=tuple((low, high) for low, high in box.tolist()))


def branin(x: Array) -> float:
    """Eq. 3.6, which is π times the usual form: 1.25 at (−π, 12.275), (π, 2.275), (3π, 2.475)."""
    valley = x[1] - 5.1 / (4 * math.pi**2) * x[0] ** 2 + 5 / math.pi * x[0] - 6
    return float(math.pi * (valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x[0]) + 10))


def rosenbrock(x: Array) -> float:
    """Eq. 3.7, chained if there are more than two inputs: 0 where all are 1."""
    return float(np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))


def wood(x: Array) -> float:
    """Eq. 3.8: 0 at (1, 1, 1, 1)."""
    a, b, c, d = x
    valleys = 100 * (a**2 - b) ** 2 + (1 - a) ** 2 + 90 * (c**2 - d) ** 2 + (1 - c) ** 2
    return float(valleys + 10.1 * ((b - 1) ** 2 + (d - 1) ** 2) + 19.8 * (b - 1) * (d - 1))


def helical(x: Array) -> float:
    """Eq. 3.9, ending in x₃² where x₂² is printed: 0 at (1, 0, 0).

    With tan⁻¹(x₂/x₁) as printed the valley is two half turns, so (−1, 0, 0) is a minimum too.
    """
    return helix(x, pitch=1, period=0.5)


def helical_textbook(x: Array) -> float:
    """Fletcher and Powell's valley, one whole turn and ten times as steep: 0 at (1, 0, 0)."""
    return helix(x, pitch=10, period=1)


def helix(x: Array, pitch: float, period: float) -> float:
    """A valley that rises by ``pitch`` in a turn, from −1/4 of a turn for ``period`` turns."""
    turns = (math.atan2(x[1], x[0]) / (2 * math.pi) + 0.25) % period - 0.25
    walls = (x[2] - pitch * turns) ** 2 + (math.hypot(x[0], x[1]) - 1) ** 2
    return float(100 * walls + x[2] ** 2)


_DEPTHS = np.array([0.6641, 0.3234, 0.8692, 0.4424, 0.9180])
_SHARPNESS = np.array(
    [
        [0.5533, 1.9035, 0.2345, 0.8320, 1.6728, 1.9251, 0.6659],
        [1.0524, 1.0719, 1.6362, 1.8598, 1.3258, 0.4865, 1.8829],
        [1.1934, 0.2521, 0.4939, 1.7735, 0.3924, 0.3259, 1.6720],
        [1.2048, 1.2465, 1.6774, 1.3433, 0.7831, 1.7426, 1.3347],
        [0.2312, 0.0, 1.3521, 1.2575, 0.9091, 1.1487, 0.0645],
    ]
)
HARTMAN_CENTRES = np.array(
    [
        [-0.5944, 1.4203, -0.5167, 0.6457, 0.3057, -1.7602, 0.9779],
        [-0.8820, -0.2295, -1.2943, -1.6328, 1.5890, 1.9697, 0.3766],
        [-1.8680, 0.7637, -0.0512, 0.2774, 1.5829, -0.2620, 0.7544],
        [-1.1874, -0.0731, -0.9102, 1.7885, -1.0228, 1.8130, -0.0922],
        [-1.4916, 1.8457, 1.4286, -1.1304, -1.9720, 1.1299, -1.7984],
    ]
)


def hartman(x: Array) -> float:
    """Eq. 3.10: five wells in seven dimensions, of which the last and deepest reaches −0.918."""
    return float(-_DEPTHS @ np.exp(-np.sum(_SHARPNESS * (x - HARTMAN_CENTRES) ** 2, axis=1)))


PROBLEMS = {
    "branin": Problem(branin, ((-5, 10), (0, 15)), 1.25, 0.01),
    "rosenbrock": Problem(rosenbrock, ((-2, 2), (-1, 3)), 0, 0.001),
    "wood": Problem(wood, ((-2, 2),) * 4, 0, 0.0036),
    "helical": Problem(helical, ((-2, 2),) * 3, 0, 0.0044),
    "helical-textbook": Problem(helical_textbook, ((-2, 2),) * 3, 0, 0.0044),
    "hartman": Problem(hartman, ((-2, 2),) * 7, -0.918, 0.001),
}
