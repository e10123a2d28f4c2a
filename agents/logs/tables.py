"""Opening a log as a table: from delimited text, NumPy files, ROS bags or arrays in memory."""

import csv
import io
import os
import re
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from charset_normalizer import from_bytes

from motorlearn.agents.logs.extras import import_extra
from motorlearn.agents.logs.units import ANGLE_UNITS, TIME_UNITS, unit_in

# A path, an array, or a table whose columns are looked up by name, such as a dict or a DataFrame.
Source: TypeAlias = Any
# How many of the wanted columns these labels hold.
Recogniser: TypeAlias = Callable[[Sequence[str]], int]

MAX_BYTES = 2**30
HEADER_WITHIN = 1000  # lines
_SAMPLE = 2**16  # bytes, from which the encoding is judged
# Numbers say too little to rank encodings by, so those that spreadsheets write come in this order.
_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_8", "cp1252", "latin_1"]
_RUN = 10  # rows of numbers, by which the data have begun
_NUMERIC = re.compile(r"\s*[+\-−]?(?:\d+[.,:])*[.,]?\d+\.?(?:[eE][+\-−]?\d+)?\s*")
# A spreadsheet's errors, such as #N/A and #DIV/0!, are no comments.
_COMMENT = re.compile(rb"\n[ \t]*#(?![A-Z]{3,}[/!?]|N/A|NV\b)[^\n]*")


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
    return _of_text(path, recognise)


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
        return Table(name, frame.set_axis(source.dtype.names or _numbered(frame.shape[1]), axis=1))
    if isinstance(source, pd.DataFrame):
        return Table(name, source.reset_index(drop=True).rename(columns=str))
    if not hasattr(source, "keys"):
        raise ValueError(f"A log is a path or a table of columns, not a {type(source).__name__}.")
    columns = {}
    for key, values in source.items():
        if np.ndim(values) == 1:
            columns[str(key)] = pd.Series(values).reset_index(drop=True)
        elif np.ndim(values) == 2:
            for place, column in enumerate(np.asarray(values).T[:HEADER_WITHIN], 1):
                columns[f"{key}[{place}]"] = pd.Series(column)
    return Table(name, pd.DataFrame(columns))


def _numbered(count: int) -> list[str]:
    return [str(place + 1) for place in range(count)]


def _of_text(path: Path, recognise: Recogniser) -> Table:
    text = _as_utf_8(path.read_bytes())
    top = text[: 16 * _SAMPLE].decode(errors="ignore").split("\n")[:HEADER_WITHIN]
    if any("\0" in line for line in top):
        raise ValueError(f"{path} is not a text file. Save the log as CSV.")
    skipped, labels, delimiter = _header(top, recognise, path)
    where, body = f", row {skipped}" * bool(skipped), "\n".join(top[skipped : skipped + 200])
    mark = "," if delimiter != "," and body.count(",") > body.count(".") else "."
    if b"#" in text:
        text = _COMMENT.sub(b"\n", text)
    lines = io.BytesIO(text)
    for _ in range(skipped):
        lines.readline()
    for units in filter(
        _is_units, (_split(line, delimiter) for line in top[skipped : skipped + 1])
    ):
        units += [""] * len(labels)
        labels = [_with_unit(*pair) for pair in zip(labels, units, strict=False)]
        skipped += bool(lines.readline())
    # A blank first row, which is dropped, tells pandas how many cells a row may have.
    cells = _parse(b"\n" + lines.read(), delimiter, mark, len(labels), skipped, path)
    return Table(str(path), cells.set_axis(labels, axis=1), where, mark)


def _as_utf_8(raw: bytes) -> bytes:
    end = (raw.find(b"\n", _SAMPLE) + 1) // 2 * 2 or len(raw)  # between two characters
    matches = from_bytes(raw[:end], threshold=9, cp_isolation=_ENCODINGS)
    readable = [match.encoding for match in matches if "\n" in str(match) or "\r" in str(match)]
    encoding = min(readable, key=_ENCODINGS.index, default=_ENCODINGS[-1])
    text = io.TextIOWrapper(io.BytesIO(raw), encoding, errors="replace").read()
    return text.lstrip("\ufeff").encode()


def _parse(
    text: bytes, delimiter: str, mark: str, width: int, skipped: int, path: Path
) -> pd.DataFrame:
    crowded = f"it has more cells than the {width} of the header"
    try:
        cells = pd.read_csv(
            io.BytesIO(text),
            sep=r"\s+" if delimiter == " " else delimiter,
            names=range(width + 1),  # A row may end with its delimiter.
            decimal=mark,
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        found = re.search(r"line (\d+), saw", str(error))
        if found:
            row = skipped + int(found[1]) - 1
            raise ValueError(f"{path}, row {row}: {crowded}.") from None
        raise ValueError(f"{path} has a quotation that never ends, or is damaged.") from error
    cells.index += skipped
    if (extra := cells.pop(width).first_valid_index()) is not None:
        raise ValueError(f"{path}, row {extra}: {crowded}.")
    return cells.iloc[1:]


def _split(line: str, delimiter: str) -> list[str]:
    return next(
        csv.reader([line[:_SAMPLE].strip(" ")], delimiter=delimiter, skipinitialspace=True), []
    )


def _is_units(cells: list[str]) -> bool:
    known = any(unit_in(f"[{x.strip('[]() ')}]", TIME_UNITS | ANGLE_UNITS) for x in cells)
    return not _count_numbers(cells) and (known or not "".join(cells).strip("-[]() "))


def _with_unit(label: str, unit: str) -> str:
    return f"{label} [{unit.strip('[]() ')}]" if unit.strip("-[]() ") else label


def _header(lines: list[str], recognise: Recogniser, path: Path) -> tuple[int, list[str], str]:
    """How many lines come before the data, the columns' labels, and the delimiter.

    The header is the line with the most of the named columns. Failing that, it is the last line of
    words that is as wide as the data; and failing that, the columns are numbered.
    """
    last = [line for line in lines if line.strip(" \t;|,")][-_RUN:] or [""]
    # That which gives the most numbers. Decimal commas and the spaces in dates lose any tie.
    delimiter, typical = max(
        ((mark, _split(line, mark)) for mark in "\t;|, " for line in last),
        key=lambda option: (_count_numbers(option[1]), len(option[1]) > 1),
    )
    width, numbers = len(typical) - (typical[-1:] == [""]), _count_numbers(typical)
    words: list[tuple[int, list[str]]] = []
    data: list[tuple[int, list[str]]] = []
    for number, line in enumerate(lines, 1):
        cells = _split(line.lstrip("#% "), delimiter)
        if len(cells) < width or 2 * _count_numbers(cells) <= numbers:
            words.append((number, cells))
        elif len(data := [*data, (number, cells)]) > _RUN:
            break
    number, labels = max(words, key=lambda line: recognise(line[1]), default=(0, []))
    if recognise(labels):
        return number, labels, delimiter
    if not data:
        raise ValueError(f"{path}: none of the first {HEADER_WITHIN:,} rows is a header or data.")
    first, cells = data[0]
    above = [x for x in words if x[0] < first and len(x[1]) >= width and not _is_units(x[1])]
    if above and sum(map(bool, above[-1][1])) >= width - 1:  # A title has empty cells beside it.
        return *above[-1], delimiter
    counted = list(filter(None, cells)) == ["0", *_numbered(numbers - 1)]  # as pandas numbers them
    return first - (not counted), _numbered(width), delimiter


def _count_numbers(cells: list[str]) -> int:
    return sum(bool(_NUMERIC.fullmatch(cell)) for cell in cells)
