"""Choosing a folder to write into, so that nothing is lost."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout


class FolderInUseError(ValueError):
    """Another command is writing the folder."""


def is_empty(folder: Path) -> bool:
    """Whether writing there can lose nothing. A kill may have left a hidden scratch file."""
    return not folder.exists() or all(path.name.startswith(".") for path in folder.iterdir())


def claim(folder: Path | None, stem: str) -> Path:
    """Make ``folder``, or by default the first free one of runs/stem-1, runs/stem-2 and so on."""
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
        return folder
    Path("runs").mkdir(exist_ok=True)
    for number in itertools.count(1):
        with suppress(FileExistsError):
            (fresh := Path("runs", f"{stem}-{number}")).mkdir()
            break
    return fresh


@contextmanager
def only_writer(folder: Path) -> Iterator[None]:
    """Keep other commands out of ``folder``, and remove it afterwards if nothing was written.

    The operating system holds the lock, so it goes with a process that is killed.
    """
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path := folder / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise FolderInUseError(
            f"Another command is writing {folder}: wait for it, or choose another --out."
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows removes the file on release instead.
            path.unlink()
        lock.release()
        with suppress(OSError):
            folder.rmdir()
