"""Reading the named columns of a log, from a CSV file or a table in memory."""

import csv
import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from charset_normalizer import from_bytes

from motorlearn.agents.logs.cells import ANGLE_UNITS, TIME_UNITS, BadCell, Clock, Numbers, unit_in
from motorlearn.arrays import Array, Indices
from motorlearn.options import check_choice

# A path, or a table whose columns are looked up by name, such as a dict or a DataFrame.
Source: TypeAlias = Any
_Reader: TypeAlias = Callable[[Sequence[str]], Array]

MAX_BYTES = 2**30
HEADER_WITHIN = 1000  # lines
_FIRST, _CHUNK = 200, 20_000  # rows
# Numbers say too little to rank encodings by, so those that spreadsheets write come in this order.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
_CLOCK = "clock times"  # the label of a column that has been read as seconds


@dataclass(frozen=True)
class Columns:
    """Where a log keeps what. A unit of None is the one that its header gives, or else SI."""

    time: str
    angles: tuple[str, ...]
    torques: tuple[str, ...]  # of the driven joints
    time_unit: str | None = None
    angle_unit: str | None = None

    def __post_init__(self) -> None:
        check_choice("time unit", self.time_unit or "s", TIME_UNITS)
        check_choice("angle unit", self.angle_unit or "rad", ANGLE_UNITS)
        keys = [_key(name) for name in self.names]
        for name, key in zip(self.names, keys, strict=True):
            if keys.count(key) > 1:
                raise ValueError(f"The column {name!r} is named twice.")

    @property
    def names(self) -> tuple[str, ...]:
        return (self.time, *self.angles, *self.torques)


class Log(NamedTuple):
    """One run, in seconds from its first row, radians and the log's own unit of torque."""

    log: int  # its place among the logs
    name: str
    time: Array
    angles: Array
    torques: Array


def read_logs(sources: Source | Iterable[Source], columns: Columns) -> Iterator[Log]:
    """Read and check one run or several."""
    single = isinstance(sources, str | np.ndarray) or hasattr(sources, "keys")
    listed = [sources] if single or not isinstance(sources, Iterable) else list(sources)
    if not listed:
        raise ValueError("There are no logs.")
    return (_read_log(source, columns, place) for place, source in enumerate(listed))


def _read_log(source: Source, columns: Columns, place: int) -> Log:
    name = f"Table {place + 1}"
    if isinstance(source, str | os.PathLike):
        name = str(source)
        table, rows, labels = _read_file(Path(source), columns)
    else:
        table, rows, labels = _read_table(source, columns, name)
    if len(table) < 2:
        raise ValueError(f"{name} has {len(table)} rows of data, which is too few.")
    joints = len(columns.angles)
    time_unit = "s" if labels[0] == _CLOCK else columns.time_unit
    # Whole microseconds, so that the clock's origin and format make no difference.
    time = (table[:, 0] - table[0, 0]) * TIME_UNITS[
        time_unit or unit_in(labels[0], TIME_UNITS) or "s"
    ]
    time = time.round(6)
    if (back := np.flatnonzero(np.diff(time) < 0)).size:
        raise ValueError(
            f"{name}, row {rows[back[0] + 1]}: time runs backwards, by "
            f"{time[back[0]] - time[back[0] + 1]:.6g} s. Keep each run in a file of its own."
        )
    units = [columns.angle_unit or unit_in(x, ANGLE_UNITS) or "rad" for x in labels[1 : 1 + joints]]
    angles = table[:, 1 : 1 + joints] * [ANGLE_UNITS[unit] for unit in units]
    return Log(place, name, time, angles, table[:, 1 + joints :])


def _key(label: object) -> str:
    return " ".join(str(label).casefold().split())


def _find(labels: Sequence[object], name: str) -> list[int]:
    """The columns of this name; failing that in any letter case, and then with a unit after it."""
    keys, key = [_key(label) for label in labels], _key(name)
    bare = [label.replace("[", "(").partition("(")[0].strip() for label in keys]
    for wanted, found in ((name, labels), (key, keys), (key, bare)):
        if places := [place for place, label in enumerate(found) if label == wanted]:
            return places
    return []


def _places(labels: Sequence[object], columns: Columns, where: str) -> list[int]:
    found = [_find(labels, name) for name in columns.names]
    for name, places in zip(columns.names, found, strict=True):
        if len(places) != 1:
            cause = "more than one" if places else "no"
            listed = ", ".join(" ".join(str(label).split())[:40] for label in labels[:40])
            raise ValueError(
                f"{where}: there is {cause} column {name!r}. The columns are {listed}."
            )
    return [places[0] for places in found]


def _read_table(source: Any, columns: Columns, name: str) -> tuple[Array, Indices, list[str]]:
    import pandas as pd

    if not hasattr(source, "keys"):
        raise ValueError(f"A log is a path or a table of columns, not a {type(source).__name__}.")
    frame = pd.DataFrame(source)
    frame = frame.iloc[:, _places(list(frame.columns), columns, name)]
    labels = [str(label) for label in frame.columns]
    parts: list[Array] = []
    for label, (_, cells) in zip(labels, frame.items(), strict=True):
        if cells.dtype.kind in "mM" and not parts:
            cells, labels[0] = (cells - cells.min()).dt.total_seconds(), _CLOCK
        values = pd.to_numeric(cells, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
        if (bad := np.flatnonzero(~np.isfinite(values))).size:
            cause = f"holds {str(cells.iloc[bad[0]])[:40]!r}, which is not a number"
            raise ValueError(f"{name}, row {bad[0]}: the column {label!r} {cause}.")
        parts.append(values)
    return np.column_stack(parts), np.arange(len(frame)), labels


def _read_file(path: Path, columns: Columns) -> tuple[Array, Indices, list[str]]:
    """The named columns' values, each row's line in the file, and each column's label."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than {MAX_BYTES:,} bytes. Split it into several logs.")
    raw = path.read_bytes()
    possible = [match.encoding for match in from_bytes(raw, threshold=9, cp_isolation=_ENCODINGS)]
    encoding = min(possible, key=_ENCODINGS.index, default=_ENCODINGS[-1])
    lines: Iterator[str] = io.TextIOWrapper(io.BytesIO(raw), encoding)
    top = [line.lstrip("\ufeff") for line in islice(lines, HEADER_WITHIN)]
    if any("\0" in line for line in top):
        raise ValueError(f"{path} is not a text file. Save the log as CSV.")
    skipped, header, delimiter = _header(top, columns, path)
    places = _places(header, columns, f"{path}, row {skipped}")
    labels = [header[place] for place in places]
    lines = chain(top[skipped:], lines)
    rows = _rows(lines, skipped, delimiter, len(header), places, path)

    first = list(islice(rows, _FIRST))
    if first:
        skipped = first[-1][0]
    if first and not any(map(str.isdigit, "".join(first[0][1:]))):
        units = [unit_in(cell, TIME_UNITS | ANGLE_UNITS) for cell in first[0][1:]]
        if any(units) or not "".join(first[0][1:]).strip("-[]() "):  # a row of units
            labels = [unit or label for unit, label in zip(units, labels, strict=True)]
            del first[0]
    numbers = Numbers()
    readers: list[_Reader] = [numbers] * len(places)
    if first and ":" in first[0][1]:
        readers[0], labels[0] = Clock(), _CLOCK
    blocks = [_values(first, readers, columns, path)]
    # Lines of plain numbers go straight to NumPy, until there is one that needs a closer look.
    while numbers.mark and (chunk := list(islice(lines, _CHUNK))):
        if (block := _plain(chunk, numbers.mark, delimiter, len(header), places)) is None:
            lines = chain(chunk, lines)
            break
        blocks.append(np.column_stack([skipped + 1 + np.arange(len(chunk)), block]))
        skipped += len(chunk)
    rows = _rows(lines, skipped, delimiter, len(header), places, path)
    while more := list(islice(rows, _CHUNK)):
        blocks.append(_values(more, readers, columns, path))
    table = np.concatenate(blocks)
    return table[:, 1:], table[:, 0].astype(np.int64), labels


def _values(rows: list[list[Any]], readers: list[_Reader], columns: Columns, path: Path) -> Array:
    """Each row's line number, and then the values of its cells."""
    values = [np.array([row[0] for row in rows], dtype=float)]
    for place, (name, read) in enumerate(zip(columns.names, readers, strict=True), 1):
        try:
            values.append(read([row[place] for row in rows]))
        except BadCell as error:
            row, cause = error.args
            raise ValueError(f"{path}, row {rows[row][0]}: the column {name!r} {cause}.") from None
    return np.column_stack(values)


def _plain(
    lines: list[str], mark: str, delimiter: str, width: int, places: list[int]
) -> Array | None:
    """The wanted columns, if every line is a full row of finite numbers with this decimal mark."""
    text, unusual = "".join(lines), set('"#.,') - {mark, delimiter}
    counts = {line.count(delimiter) for line in lines}
    if mark == delimiter or counts != {width - 1} or any(each in text for each in unusual):
        return None
    try:
        rows = text.replace(mark, ".").split("\n")
        values = np.loadtxt(rows, delimiter=delimiter, usecols=places, comments=None, ndmin=2)
    except ValueError:
        return None
    return values if np.isfinite(values).all() else None


def _header(lines: list[str], columns: Columns, path: Path) -> tuple[int, list[str], str]:
    """The number, cells and delimiter of the line that holds the most of the named columns."""
    best, most = None, 0
    for number, line in enumerate(lines, 1):
        line = line.lstrip("#% ").rstrip("\n ")
        if len(line) > 100_000 or not any(_key(name) in _key(line) for name in columns.names):
            continue
        try:
            delimiter = csv.Sniffer().sniff(line[:2000], ",;\t| ").delimiter
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            continue
        if (count := sum(bool(_find(cells, name)) for name in columns.names)) > most:
            best, most = (number, cells, delimiter), count
        if most == len(columns.names):
            break
    if best is None:
        raise ValueError(
            f"{path}: none of the first {HEADER_WITHIN:,} rows is a header with the columns "
            f"{', '.join(columns.names)}."
        )
    return best


def _rows(
    lines: Iterator[str], skipped: int, delimiter: str, width: int, places: list[int], path: Path
) -> Iterator[list[Any]]:
    """The line number and wanted cells of each row that is not blank or a comment."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    needed = max(places) + 1
    try:
        for cells in reader:
            if not "".join(cells).strip():
                continue
            # A spreadsheet's errors, such as #N/A, are no comments.
            if f"{cells[0]} ".startswith("# " if len(cells) >= needed else "#"):
                continue
            if len(cells) < needed or "".join(cells[width:]).strip():
                raise csv.Error(f"it has {len(cells)} cells, and the header has {width}")
            yield [skipped + reader.line_num, *[cells[place] for place in places]]
    except csv.Error as error:
        raise ValueError(f"{path}, row {skipped + reader.line_num}: {error}.") from None
