"""Anti-aliased strokes and text, drawn straight into an RGB array."""

import math
import re
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pygame
from numpy.typing import NDArray

from motorlearn.arrays import Array
from motorlearn.kernel import jit

Frame: TypeAlias = NDArray[np.uint8]  # (height, width, 3)
Colour: TypeAlias = tuple[int, int, int]

# The hues are Okabe and Ito's, which colour-blind viewers can tell apart.
WHITE, RULE, GREY, INK = (255, 255, 255), (226, 229, 233), (112, 120, 130), (33, 37, 41)
BLUE, SKY, GREEN = (0, 114, 178), (86, 180, 233), (0, 158, 115)
ORANGE, RED, PURPLE = (230, 159, 0), (213, 94, 0), (204, 121, 167)


def pale(colour: Colour, strength: float = 0.3) -> Colour:
    red, green, blue = (round(255 + strength * (part - 255)) for part in colour)
    return red, green, blue


def blank(width: int, height: int) -> Frame:
    return np.full((height, width, 3), 255, dtype=np.uint8)


class Canvas:
    """Draws on ``frame``, in pixels from its top left corner."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self._surface = as_surface(frame)

    def line(self, points: Any, colour: Colour, width: float) -> None:
        """A path with round ends and corners. A point that is NaN breaks it."""
        _stroke(self.frame, np.ascontiguousarray(points, dtype=np.float64), colour, width / 2)

    def disc(self, centre: Any, colour: Colour, radius: float) -> None:
        self.line((centre, centre), colour, 2 * radius)

    def dashes(self, points: Array, colour: Colour, width: float) -> None:
        """A path in which two of every four segments are left out."""
        self.line(np.where(np.arange(len(points))[:, None] % 4 == 3, np.nan, points), colour, width)

    def arrow(self, points: Any, colour: Colour, width: float = 3.0) -> None:
        """A path with a head at its end. The head shrinks with a short path."""
        x, y = tip = points[-1]
        heading = math.atan2(y - points[-2][1], x - points[-2][0])
        size = min(9.0, math.dist(points[0], tip))
        left, right = (
            (x - size * math.cos(heading + turn), y - size * math.sin(heading + turn))
            for turn in (-0.55, 0.55)
        )
        self.line(points, colour, width)
        self.line((left, tip, right), colour, width)

    def text(
        self, text: str, at: Any, colour: Colour = INK, size: int = 15, align: float = 0.0
    ) -> float:
        """Write one line, centred on the height of ``at``, and return where it ends.

        ``align`` is 0 to start at ``at``, 0.5 to be centred there, or 1 to end there.
        """
        pieces = _pieces(text, colour, size)
        x: int = round(at[0] - align * sum(piece.get_width() for piece in pieces))
        for piece in pieces:
            self._surface.blit(piece, (x, round(at[1] - piece.get_height() / 2)))
            x += piece.get_width()
        return x


def as_surface(frame: Frame) -> pygame.Surface:
    """A surface that shares the frame's memory."""
    return pygame.image.frombuffer(frame.data, (frame.shape[1], frame.shape[0]), "RGB")


def text_width(text: str, size: int) -> int:
    return sum(piece.get_width() for piece in _pieces(text, INK, size))


def _pieces(text: str, colour: Colour, size: int) -> list[pygame.Surface]:
    # Digits are set one by one, so that changing numbers come from the cache too.
    return [_typeset(piece, colour, size) for piece in re.findall(r"\d|\D+", text)]


@lru_cache(maxsize=1024)
def _typeset(text: str, colour: Colour, size: int) -> pygame.Surface:
    # No font is kept open, because any other environment's close() may call pygame.quit().
    pygame.font.init()
    matplotlib = Path(find_spec("matplotlib").origin).parent  # type: ignore[union-attr, arg-type]
    font = pygame.font.Font(matplotlib / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)
    return font.render(text, True, colour)


@jit()
def _stroke(frame: Frame, points: Array, colour: Colour, radius: float) -> None:
    """Shade by distance from the path. pygame's wide lines snap to whole pixels, and shimmer."""
    height, width, reach = frame.shape[0], frame.shape[1], radius + 0.5
    for k in range(len(points) - 1):
        x0, y0, x1, y1 = points[k, 0], points[k, 1], points[k + 1, 0], points[k + 1, 1]
        if not abs(x0) + abs(y0) + abs(x1) + abs(y1) < 1e9:
            continue
        dx, dy = x1 - x0, y1 - y0
        inverse = 1.0 / max(dx * dx + dy * dy, 1e-12)
        left, right = max(int(min(x0, x1) - reach), 0), min(int(max(x0, x1) + reach) + 1, width)
        top, bottom = max(int(min(y0, y1) - reach), 0), min(int(max(y0, y1) + reach) + 1, height)
        for y in range(top, bottom):
            for x in range(left, right):
                along = min(max(((x - x0) * dx + (y - y0) * dy) * inverse, 0.0), 1.0)
                off_x, off_y = x - x0 - along * dx, y - y0 - along * dy
                square = off_x * off_x + off_y * off_y
                if square < reach * reach:
                    cover = min(reach - math.sqrt(square), 1.0)
                    for c in range(3):
                        frame[y, x, c] = int(frame[y, x, c] * (1 - cover) + colour[c] * cover + 0.5)
