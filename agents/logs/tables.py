"""Opening a log as a table: from delimited text, NumPy files, ROS bags or arrays in memory."""

import os
import zipfile
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from motorlearn.agents.extras import import_extra
from motorlearn.agents.logs.delimited import Recogniser, numbered, read_delimited

# A path, an array, or a table whose columns are looked up by name, such as a dict or a DataFrame.
Source: TypeAlias = Any

MAX_BYTES = 2**30
MAX_COLUMNS = 1000  # of one matrix


class Table(NamedTuple):
    """Cells under their labels. A file's rows are indexed by their lines in it.

    Attributes:
        header: Where the labels are, for messages.
        mark: The decimal mark of the columns that have been parsed.
        shared: Whether some rows may be about other joints alone, as on a ROS topic.
    """

    name: str
    cells: pd.DataFrame
    header: str = ""
    mark: str = "."
    shared: bool = False


def open_table(source: Source, name: str, recognise: Recogniser) -> Table:
    """``name`` is for a source that is not a file."""
    if not isinstance(source, str | os.PathLike):
        return _of_arrays(source, name)
    path = Path(source)
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than {MAX_BYTES:,} bytes. Split it into several logs.")
    if path.suffix.lower() in (".npy", ".npz"):
        return _of_arrays(_load_arrays(path), str(path))
    return Table(str(path), *read_delimited(path, recognise))


def is_bag(source: Source) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    return Path(source).is_dir() or Path(source).suffix.lower() in (".bag", ".db3", ".mcap")


def open_bag(path: Path, topic: str | None) -> tuple[Table, Table]:
    """The positions and the efforts of a ROS 1 or ROS 2 bag's JointState, by the joints' names."""
    bags, types = (import_extra(f"rosbags.{part}", "ros") for part in ("highlevel", "typesys"))
    times, positions, efforts = [], [], []
    try:
        with bags.AnyReader(
            [path], default_typestore=types.get_typestore(types.Stores.LATEST)
        ) as bag:
            found = [x for x in bag.connections if x.msgtype == "sensor_msgs/msg/JointState"]
            topics = sorted({x.topic for x in found})
            if topic not in topics and (topic or len(topics) != 1):
                listed = ", ".join(topics) or "none"
                raise ValueError(f"{path}: name one of its JointState topics (--topic): {listed}.")
            for link, received, raw in bag.messages([x for x in found if topic in (None, x.topic)]):
                state = bag.deserialize(raw, link.msgtype)
                stamp = state.header.stamp
                times.append(stamp.sec + 1e-9 * stamp.nanosec or 1e-9 * received)
                positions.append(dict(zip(state.name, state.position, strict=False)))
                efforts.append(dict(zip(state.name, state.effort, strict=False)))
    except (bags.AnyReaderError, FileNotFoundError) as error:
        raise ValueError(f"{path} cannot be read as a ROS bag: {error}") from error
    index = pd.Index(times, name="time")
    tables = (pd.DataFrame(rows, index).sort_index().reset_index() for rows in (positions, efforts))
    first = Table(str(path), next(tables), shared=True)
    return first, Table(f"{path} (efforts)", next(tables), shared=True)


def _load_arrays(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            loaded = np.load(file)
            if isinstance(loaded, np.ndarray):
                return loaded
            if sum(entry.file_size for entry in loaded.zip.infolist()) > MAX_BYTES:
                raise ValueError(f"it unpacks to over {MAX_BYTES:,} bytes")
            return {key: loaded[key] for key in loaded if not _is_pickled(loaded, key)}
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        cause = str(error).partition(".")[0]
        raise ValueError(f"{path} cannot be read as NumPy arrays of numbers ({cause}).") from error


def _is_pickled(arrays: Any, key: str) -> bool:
    with arrays.zip.open(f"{key}.npy") as file:
        return b"'|O'" in file.read(64)


def _of_arrays(source: Any, name: str) -> Table:
    """A matrix named q gives the columns q[1], q[2] and so on. One with no name gives 1, 2..."""
    if isinstance(source, np.ndarray) and source.ndim in (1, 2):
        frame = pd.DataFrame(source)
        return Table(name, frame.set_axis(source.dtype.names or numbered(frame.shape[1]), axis=1))
    if isinstance(source, pd.DataFrame):
        return Table(name, source.reset_index(drop=True).rename(columns=str))
    if not hasattr(source, "keys"):
        raise ValueError(f"A log is a path or a table of columns, not a {type(source).__name__}.")
    columns = {}
    for key, values in source.items():
        if np.ndim(values) == 1:
            columns[str(key)] = pd.Series(values).reset_index(drop=True)
        elif np.ndim(values) == 2:
            for place, column in enumerate(np.asarray(values).T[:MAX_COLUMNS], 1):
                columns[f"{key}[{place}]"] = pd.Series(column)
    return Table(name, pd.DataFrame(columns))
