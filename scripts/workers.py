"""Calling a function on many items, over local cores or a Dask cluster.

Both runners yield each item with its future as it ends, so that one failure stops nothing else.
"""

import multiprocessing.connection
import os
import signal
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from typing import Any, TypeVar

from motorlearn.scripts.compiling import announce_compiling

T = TypeVar("T")

_SPAWN = multiprocessing.get_context("spawn")  # A fork of a process with threads can hang.
_progress: Any = None  # In a local worker, a number that the parent can read.


def report_progress(amount: int) -> None:
    """Tell the parent, if there is one, how far this worker has got with its item."""
    if _progress is not None:
        _progress.value = amount


class _Worker:
    """A pool of one, since a crash breaks the whole pool in which it happens."""

    def __init__(self, lifeline: Any) -> None:
        self.progress = _SPAWN.RawValue("q", 0)
        self.pool = ProcessPoolExecutor(1, _SPAWN, _start_worker, (lifeline, self.progress))


def run_locally(
    function: Callable[[T], Any],
    items: Sequence[T],
    workers: int | None = None,
    show: Callable[[list[tuple[T, int]]], None] = lambda _: None,
) -> Generator[tuple[T, Future[Any]], None, None]:
    """Use ``workers`` processes, or one a core. ``show`` is given the running items' progress."""
    from joblib import cpu_count  # It knows about affinity and containers' limits.

    lifeline, held = _SPAWN.Pipe(duplex=False)
    waiting = list(reversed(items))
    idle = [_Worker(lifeline) for _ in range(min(workers or cpu_count(), len(items)))]
    busy: dict[Future[Any], tuple[T, _Worker]] = {}
    try:
        while waiting or busy:
            while waiting and idle:
                item, worker = waiting.pop(), idle.pop()
                worker.progress.value = 0
                busy[worker.pool.submit(function, item)] = item, worker
            show([(item, worker.progress.value) for item, worker in busy.values()])
            for future in wait(busy, timeout=0.25, return_when=FIRST_COMPLETED).done:
                item, worker = busy.pop(future)
                crashed = isinstance(future.exception(), BrokenProcessPool)
                idle.append(_Worker(lifeline) if crashed else worker)
                yield item, future
    finally:
        for worker in idle:
            worker.pool.shutdown()
        held.close()


def run_on_dask(
    function: Callable[[T], Any], items: Sequence[T], scheduler: str
) -> Generator[tuple[T, Future[Any]], None, None]:
    try:
        from distributed import Client, as_completed
    except ModuleNotFoundError as error:
        raise ValueError(
            '--scheduler needs the cluster extra: run pip install ".[cluster]" in a clone of '
            "motorlearn."
        ) from error
    with Client(scheduler, timeout=10, set_as_default=False) as client:
        futures = {
            client.submit(_in_own_process, function, item, pure=False, priority=-place): item
            for place, item in enumerate(items)
        }
        for future in as_completed(futures, loop=client.loop):
            yield futures.pop(future), future
            future.release()


def _in_own_process(function: Callable[[T], Any], item: T) -> Any:
    """Keep a crash from the Dask worker, whose death would count against all its waiting items."""
    # A daemon may have no children, lest they be orphaned. Ours end with their parent.
    multiprocessing.current_process().daemon = False
    with closing(run_locally(function, [item], 1)) as endings:
        [(_, future)] = endings
    try:
        return future.result()
    except SystemExit as error:  # Dask would take it for an order to close the worker.
        raise RuntimeError(f"It exited with the status {error.code}.") from error


def _start_worker(lifeline: Any, progress: Any) -> None:
    global _progress
    _progress = progress
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    announce_compiling()

    def end_with_parent() -> None:
        multiprocessing.connection.wait([lifeline])  # until the parent lets go, or is killed
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
