"""Playing recordings in a window, under the keyboard and mouse."""

import math
import time
from bisect import bisect_right
from typing import cast

import numpy as np
import pygame

from motorlearn.envs.rendering.canvas import BLUE, GREY, RULE, Canvas, Frame, as_surface, blank
from motorlearn.envs.rendering.window import Window, open_display
from motorlearn.scripts.playback.show import PAUSE, Show

_KEYS = "space pause   ← → step   ↑ ↓ speed   PgUp PgDn trial   Q quit"
_BAR = 56  # The height of the controls, in pixels
_MARGIN = 16
_NARROWEST = 500


class Player:
    """The position and speed of a show, and the controls that change them."""

    def __init__(self, show: Show, speed: float = 1.0) -> None:
        self.show, self.speed = show, speed
        self.seconds, self.paused, self.open = 0.0, False, True
        self._size = show.size
        self._scrubbing = False

    def run(self) -> None:
        """Play in a loop until the window is closed."""
        open_display()
        screen = np.subtract(pygame.display.get_desktop_sizes()[0], (40, 120 + _BAR))
        shrink = min(1.0, *(screen / self.show.size))
        self._size = (int(shrink * self.show.size[0]), int(shrink * self.show.size[1]))
        window, before = Window("motorlearn"), time.perf_counter()
        pygame.key.set_repeat(300, 30)
        try:
            while self.open:
                window.show(self.draw(), 60)
                now = time.perf_counter()
                self.advance(now - before)
                before = now
                for event in pygame.event.get():
                    self.handle(event)
        finally:
            window.close()

    def advance(self, elapsed: float) -> None:
        if not (self.paused or self._scrubbing):
            self.seconds = (self.seconds + self.speed * elapsed) % (self.show.duration + 2 * PAUSE)

    def handle(self, event: pygame.event.Event) -> None:
        if event.type in (pygame.QUIT, pygame.WINDOWCLOSE):
            self.open = False
        elif event.type == pygame.KEYDOWN:
            self._press(event.key)
        elif event.type in (pygame.MOUSEBUTTONDOWN, pygame.MOUSEBUTTONUP):
            self._scrubbing = event.type == pygame.MOUSEBUTTONDOWN and event.button == 1
        if self._scrubbing and event.type in (pygame.MOUSEBUTTONDOWN, pygame.MOUSEMOTION):
            self._seek((event.pos[0] - _MARGIN) / self._bar_length * self.show.duration)

    def draw(self) -> Frame:
        """The show, above a time line and a reminder of the keys."""
        picture, (width, height) = self.show.draw(self.seconds), self._size
        if self._size != self.show.size:
            smaller = pygame.transform.smoothscale(as_surface(picture), self._size)
            picture = cast(Frame, pygame.surfarray.array3d(smaller).swapaxes(0, 1))
        canvas = Canvas(blank(self._bar_length + 2 * _MARGIN, height + _BAR))
        canvas.frame[:height, :width] = picture

        def on_bar(seconds: float) -> tuple[float, float]:
            return _MARGIN + self._bar_length * min(seconds / self.show.duration, 1), height + 12

        canvas.line((on_bar(0), on_bar(math.inf)), RULE, 5)
        canvas.line((on_bar(0), on_bar(self.seconds)), BLUE, 5)
        for start in self.show.starts[1:]:
            canvas.disc(on_bar(start), GREY, 3)
        canvas.disc(on_bar(self.seconds), BLUE, 7)
        canvas.text(_KEYS, (_MARGIN, height + 38), GREY, 12)
        status = "paused" if self.paused else f"{self.speed:.3g}×"
        canvas.text(status, (on_bar(math.inf)[0], height + 38), BLUE, 14, align=1)
        return canvas.frame

    @property
    def _bar_length(self) -> int:
        return max(self._size[0], _NARROWEST) - 2 * _MARGIN

    def _press(self, key: int) -> None:
        sign = 1 if key in (pygame.K_RIGHT, pygame.K_UP, pygame.K_PAGEDOWN) else -1
        match key:
            case pygame.K_q | pygame.K_ESCAPE:
                self.open = False
            case pygame.K_SPACE:
                self.paused = not self.paused
            case pygame.K_LEFT | pygame.K_RIGHT:
                self.paused = True
                self._seek(self.seconds)
                self._seek((math.floor(self.seconds * self.show.fps + 1e-6) + sign) / self.show.fps)
            case pygame.K_UP | pygame.K_DOWN:
                self.speed = min(max(self.speed * 2.0**sign, 1 / 64), 64)
            case pygame.K_PAGEUP | pygame.K_PAGEDOWN:
                starts = self.show.starts
                trial = bisect_right(starts, self.seconds) - 1 + sign
                self._seek(starts[min(max(trial, 0), len(starts) - 1)])
            case pygame.K_HOME | pygame.K_END:
                self._seek(0.0 if key == pygame.K_HOME else math.inf)

    def _seek(self, seconds: float) -> None:
        self.seconds = min(max(seconds, 0.0), self.show.duration - 1 / self.show.fps)
