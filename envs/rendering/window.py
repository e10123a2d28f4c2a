"""A window that shows frames at real speed."""

import os
import time

import pygame

from motorlearn.envs.rendering.canvas import Frame, as_surface


class Window:
    """Opens at the first frame. Several can be open, and closing one leaves the others alone."""

    def __init__(self, title: str) -> None:
        self.title = title
        self._window: pygame.Window | None = None
        self._due = 0.0

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Window, (self.title,)  # A copy opens its own.

    def show(self, frame: Frame, fps: float) -> None:
        """Show ``frame``, no sooner than 1/``fps`` seconds after the last was due."""
        surface = self._surface(frame)
        surface.blit(as_surface(frame), (0, 0))
        now = time.perf_counter()
        time.sleep(max(self._due - now, 0.0))
        self._due = max(self._due, now) + 1 / fps
        assert self._window is not None
        self._window.flip()
        pygame.event.pump()

    def close(self) -> None:
        if self._window is not None:
            self._window.destroy()
        self._window = None

    def _surface(self, frame: Frame) -> pygame.Surface:
        if not pygame.display.get_init():  # Not yet, or another library has called pygame.quit().
            open_display()
        if self._window is not None:
            try:
                return self._window.get_surface()
            except pygame.error:
                pass
        self._window = pygame.Window(self.title, (frame.shape[1], frame.shape[0]))
        return self._window.get_surface()


def open_display() -> None:
    """Start SDL's video, which by default would swallow SIGTERM here and in forked workers."""
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
    pygame.display.init()


def has_display() -> bool:
    """Whether a window would be seen. With no screen, SDL falls back on drivers that show none."""
    try:
        open_display()
    except pygame.error:
        return False
    return pygame.display.get_driver() not in ("dummy", "offscreen")
