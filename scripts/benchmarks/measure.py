"""What a benchmark reports, and how it takes times."""

import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One measured figure, beside a peer's from the same run wherever one exists.

    A job that was skipped says so, and has NaN as its value.
    """

    job: str
    value: float
    unit: str
    peer: str = ""
    peer_value: float | None = None
    peak_mb: float | None = None
    higher_is_better: bool = False

    @property
    def advantage(self) -> float | None:
        """How many times better than the peer we are."""
        if not self.peer_value or not self.value:
            return None
        ratio = self.value / self.peer_value
        return ratio if self.higher_is_better else 1 / ratio


def cpu_seconds(job: Callable[[], object], repeats: int = 3) -> float:
    """The least CPU time of several calls, which leaves out compiling and other programs."""
    best = float("inf")
    for _ in range(repeats):
        start = time.process_time()
        job()
        best = min(best, time.process_time() - start)
    return best


def peak_mb(job: Callable[[], object]) -> float:
    """The most memory that Python and NumPy hold at once for one call, in megabytes."""
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
