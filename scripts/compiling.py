"""Following numba's compiler: to say why nothing seems to happen, and to leave it out of times."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from numba.core import event


class _Notice(event.Listener):  # type: ignore[misc]
    said = False

    def on_start(self, _: Any) -> None:
        if not self.said:
            self.said = True
            print("Compiling for this machine. Later runs reuse the result.", file=sys.stderr)

    def on_end(self, _: Any) -> None:
        pass


@cache
def announce_compiling() -> None:
    """From now on, say so once if anything is compiled and not read from the cache."""
    event.register("numba:compile", _Notice())


class Stopwatch(event.Listener):  # type: ignore[misc]
    """Adds up CPU time, without that spent compiling or loading compiled code."""

    seconds = 0.0
    _depth = 0

    @contextmanager
    def running(self) -> Iterator[None]:
        with event.install_listener("numba:compiler_lock", self):
            self._since = time.process_time()
            try:
                yield
            finally:
                self.seconds += time.process_time() - self._since

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave a block within ``running`` out."""
        self.on_start(None)
        try:
            yield
        finally:
            self.on_end(None)

    def on_start(self, _: Any) -> None:
        if not self._depth:
            self.seconds += time.process_time() - self._since
        self._depth += 1

    def on_end(self, _: Any) -> None:
        self._depth -= 1
        self._since = time.process_time()
