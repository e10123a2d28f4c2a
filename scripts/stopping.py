"""Ctrl-C, ``kill`` and a closed terminal, as requests to stop where it is safe to."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class Stop:
    """Each signal raises KeyboardInterrupt, but the first waits for a ``deferred`` block to end.

    Attributes:
        asked: Whether a signal has come.
    """

    asked = False
    _deferring = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        with ExitStack() as stack:
            # Only the main thread gets signals, and one that `nohup` ignores stays ignored.
            for each in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
                if signal.getsignal(each) is not signal.SIG_IGN:
                    stack.callback(signal.signal, each, signal.signal(each, self._handle))
            yield

    @contextmanager
    def deferred(self) -> Iterator[None]:
        before, self._deferring = self._deferring, True
        try:
            yield
        finally:
            self._deferring = before
        if self.asked and not before:
            raise KeyboardInterrupt

    def _handle(self, *_: object) -> None:
        again, self.asked = self.asked, True
        if again or not self._deferring:
            raise KeyboardInterrupt
