"""What the tasks' pictures have in common."""

from abc import ABC, abstractmethod
from typing import Any, TypeAlias

import numpy as np

from motorlearn.arrays import Array
from motorlearn.envs.rendering.canvas import GREY, INK, Canvas, Colour, Frame, blank
from motorlearn.envs.single import MotorEnv

SIZE = 500

# An episode's states by field name, with one entry for the start and one after each step.
Track: TypeAlias = Any


class Scene(ABC):
    """Draws the episodes of one environment from their states alone."""

    origin: tuple[float, float]  # Where the point (0, 0) is, in pixels
    scale: tuple[float, float]  # Pixels a unit, rightwards and upwards

    def __init__(self, env: MotorEnv) -> None:
        self.title = type(env).__name__
        self.p = dict(zip(env.parameters.dtype.names or (), env.parameters.item(), strict=True))
        self._background = blank(SIZE, SIZE)
        canvas = Canvas(self._background)
        self._prepare(canvas, env)
        canvas.text(self.title, (16, 22), INK, 19)

    def count(self, track: Track) -> int:
        """How many frames the episode takes, at the environment's ``render_fps``."""
        return len(track["step"])

    def draw(self, track: Track, index: int, plan: Array | None = None) -> Frame:
        """Frame ``index``. An arm's ``plan``, (steps, joints), is drawn as a ghost."""
        canvas = Canvas(self._background.copy())
        seconds = self._draw(canvas, track, index, plan)
        canvas.text(f"{seconds:.2f} s", (SIZE - 16, 22), GREY, 17, align=1)
        return canvas.frame

    @abstractmethod
    def _prepare(self, canvas: Canvas, env: Any) -> None:
        """Choose the view, and draw what never moves."""

    @abstractmethod
    def _draw(self, canvas: Canvas, track: Track, index: int, plan: Array | None) -> float:
        """Draw what moves, and return the time."""

    def _pixels(self, x: Any, y: Any) -> Array:
        points = np.empty((*np.broadcast(x, y).shape, 2))
        points[..., 0] = self.origin[0] + self.scale[0] * np.asarray(x)
        points[..., 1] = self.origin[1] - self.scale[1] * np.asarray(y)
        return points

    def _legend(self, canvas: Canvas, entries: dict[str, Colour], x: float = 18) -> float:
        for name, colour in entries.items():
            canvas.line(((x, SIZE - 18), (x + 14, SIZE - 18)), colour, 4)
            x = canvas.text(name, (x + 22, SIZE - 18), GREY, 14) + 18
        return x


def round_step(span: float, most: int) -> float:
    """The least of 1, 2 or 5 times a power of ten that cuts ``span`` into ``most`` or fewer."""
    power = 10.0 ** np.floor(np.log10(span / most))
    return float(next(power * digit for digit in (1, 2, 5, 10) if power * digit * most >= span))
