"""From a log's tables to the times, angles and torques of its joints, in SI."""

import dataclasses
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from motorlearn.agents.logs import units
from motorlearn.agents.logs.cells import BadCell, clock_seconds, is_clock, numbers
from motorlearn.agents.logs.columns import PASSIVE, Columns, find, select
from motorlearn.agents.logs.tables import Source, Table, is_bag, open_bag, open_table
from motorlearn.arrays import Array, Mask

Sources = Source | Iterable[Source]


class Run(NamedTuple):
    """One run's tables, which are the same one unless its torques are logged apart."""

    angles: Table
    torques: Table


class Log(NamedTuple):
    """One run, in seconds from its first row, radians or metres, and N·m or the log's own unit."""

    log: int  # its place among the logs
    name: str
    time: Array
    angles: Array
    torques: Array
    sliding: Mask
    torque_units: tuple[str | None, ...]  # once converted: "N·m", "A", another's name, or None


def open_runs(logs: Sources, torque_logs: Sources | None, columns: Columns) -> list[Run]:
    """Open one run or several. The ``columns`` need not have been ``resolved``."""
    sources, apart = _listed(logs), _listed([] if torque_logs is None else torque_logs)
    if not sources:
        raise ValueError("There are no logs.")
    if apart and len(apart) != len(sources):
        raise ValueError(f"There are {len(sources)} logs, but {len(apart)} logs of torques.")
    names = [x for x in (columns.time, *columns.angles, *columns.torques) if not x.isdigit()]

    def recognise(labels: Sequence[str]) -> int:
        return sum(bool(find(labels, name)) for name in names)

    runs = []
    for place, source in enumerate(sources):
        if is_bag(source):
            runs.append(Run(*open_bag(Path(source), columns.topic)))
            continue
        table = torques = open_table(source, f"Table {place + 1}", recognise)
        if apart:
            torques = open_table(apart[place], f"Table {place + 1} of torques", recognise)
        runs.append(Run(table, torques))
    return runs


def resolved(columns: Columns, run: Run) -> Columns:
    """With one label for each joint, in place of any patterns, ranges, matrices and omissions."""
    apart = run.angles is not run.torques
    if not (apart or (columns.angles and columns.torques)):
        raise ValueError("Name the columns of the angles and the torques (--angles, --torques).")
    angles = _labels(run.angles, columns.angles, columns)
    alike = all(find(list(run.torques.cells), name) for name in angles)
    torques = _labels(run.torques, columns.torques or (angles if alike else ()), columns)
    if len(torques) != len(angles) or PASSIVE in angles or {*torques} <= {PASSIVE}:
        raise ValueError(
            f"Name an angle and a torque for each joint, with '-' as the torque of a passive one "
            f"and at least one driven; there are {len(angles)} angles and {len(torques)} torques."
        )
    passive = tuple(joint for joint, name in enumerate(torques) if name == PASSIVE)
    torques = tuple(name for name in torques if name != PASSIVE)
    for table, names in zip(run, (angles, torques) if apart else [angles + torques], strict=False):
        places = [select(list(table.cells), x, table.name)[0] for x in names]
        places += _time_column(table, columns)
        if twice := [place for place in places if places.count(place) > 1]:
            raise ValueError(f"The column {table.cells.columns[twice[0]]!r} is named twice.")
    return dataclasses.replace(columns, angles=angles, torques=torques, passive=passive)


def read_logs(logs: Sources, columns: Columns, torque_logs: Sources | None = None) -> list[Log]:
    """Read and check one run or several."""
    return read_runs(open_runs(logs, torque_logs, columns), columns)


def read_runs(runs: list[Run], columns: Columns) -> list[Log]:
    logs = [_read(run, columns, place) for place, run in enumerate(runs)]
    for motor, name in enumerate(columns.motors):
        if len(found := {log.torque_units[motor] for log in logs} - {None}) > 1:
            raise ValueError(
                f"The torque {name!r} is in {' in one log and in '.join(sorted(map(str, found)))} "
                "in another. Convert them to one unit."
            )
    return logs


def _listed(sources: Sources) -> list[Source]:
    single = isinstance(sources, str | np.ndarray) or hasattr(sources, "keys")
    return [sources] if single or not isinstance(sources, Iterable) else list(sources)


def _labels(table: Table, names: tuple[str, ...], columns: Columns) -> tuple[str, ...]:
    """With no names, those of every column but the time. A name for one column is kept."""
    labels = list(table.cells)
    if not names:
        timed = _time_column(table, columns)
        return tuple(x for place, x in enumerate(labels) if place not in timed and x.strip())
    found = []
    for name in names:
        places = [] if name == PASSIVE else select(labels, name, table.name + table.header)
        loose = len(places) > 1 or "*" in name or name.isdigit()
        found += [labels[place] for place in places] if loose else [name]
    return tuple(found)


def _time_column(table: Table, columns: Columns) -> list[int]:
    """Its place, if there is one."""
    with suppress(ValueError):
        return select(list(table.cells), columns.time, table.name)
    return []


def _read(run: Run, columns: Columns, place: int) -> Log:
    if run.angles is run.torques:
        time, values, labels = _columns(run.angles, columns.angles + columns.torques, columns)
    else:
        time, values, labels = _joined(run, columns)
    name, joints = run.angles.name, len(columns.angles)
    sliding = np.isin(np.arange(joints), columns.sliding)
    sizes = [_angle_size(name, *pair, columns) for pair in zip(labels, sliding, strict=False)]
    named = [columns.torque_unit or units.unit_in(x, units.TORQUE_UNITS) for x in labels[joints:]]
    angles = values[:, :joints] * sizes
    scales = np.array([units.TORQUE_UNITS.get(unit or "", 1.0) for unit in named])
    torques = values[:, joints:] * (scales * (columns.torque_constants or 1.0))
    if columns.gears:  # Motors turn by N·q, so by virtual work the joints get Nᵀ·τ.
        gears = np.array(columns.gears)
        angles = np.linalg.solve(gears, angles.T).T
        torques = torques @ gears[np.ix_(columns.powered, columns.powered)]
    kinds = [
        ("A" if unit in units.CURRENT_UNITS else "N·m") if unit else units.bracketed(label)
        for unit, label in zip(named, labels[joints:], strict=True)
    ]
    if columns.left_out:
        motors = [columns.powered.index(columns.kept[joint]) for joint in columns.driven]
        angles, torques = angles[:, columns.kept], torques[:, motors]
        kinds = [kinds[motor] for motor in motors]
    # Whole microseconds, so that the clock's origin and format make no difference.
    time = (time - time[0]).round(6)
    return Log(place, name, time, angles, torques, sliding[columns.kept], tuple(kinds))


def _joined(run: Run, columns: Columns) -> tuple[Array, Array, list[str]]:
    """The torques at the angles' times, wherever both are logged."""
    time, angles, labels = _columns(run.angles, columns.angles, columns)
    untimed = bool(columns.rate) or not _time_column(run.torques, columns)
    by_rows = dataclasses.replace(columns, rate=1.0) if untimed else columns
    others, torques, more = _columns(run.torques, columns.torques, by_rows)
    if untimed and len(others) != len(time):
        raise ValueError(
            f"{run.angles.name} has {len(time):,} rows and {run.torques.name} has {len(others):,}. "
            "Without times in both, they must have the same rows."
        )
    if untimed or np.array_equal(time, others):
        return time, np.hstack([angles, torques]), labels + more
    last = np.searchsorted(others, time, side="right") - 1
    covered = (last >= 0) & (time - others[last] <= 3 * np.quantile(np.diff(others), 0.9))
    if covered.sum() < 2:
        raise ValueError(f"{run.angles.name} and {run.torques.name} have no times in common.")
    # Each torque stands for the time until the next, so it is taken from the middle of that.
    centres, wanted = (x + np.gradient(x) / 2 for x in (others, time))
    torques = np.column_stack([np.interp(wanted, centres, column) for column in torques.T])
    return time[covered], np.hstack([angles, torques])[covered], labels + more


def _columns(
    table: Table, names: tuple[str, ...], columns: Columns
) -> tuple[Array, Array, list[str]]:
    """The times in seconds, and the named columns' values and labels."""
    where, timed = table.name + table.header, () if columns.rate else (columns.time,)
    try:
        places = [select(list(table.cells), name, where)[0] for name in (*names, *timed)]
    except ValueError as error:
        hint = " Name the column of times (--time), or give the rows a second (--rate)."
        raise ValueError(
            f"{error}{hint * bool(timed and not _time_column(table, columns))}"
        ) from None
    cells = [table.cells.iloc[:, place] for place in places]
    if cells[0].hasnans:  # Blank rows are dropped.
        filled = np.any([x.notna() for x in cells[: len(names) if table.shared else None]], axis=0)
        cells = [column[filled] for column in cells]
    if len(rows := cells[0].index) < 2:
        raise ValueError(f"{table.name} has {len(rows)} rows of data, which is too few.")
    parsed = (column.to_numpy(float)[:1000] for column in cells if column.dtype.kind == "f")
    marks = {table.mark} if any((x != x.round()).any() for x in parsed) else set()
    labels, clock, values = [str(x.name) for x in cells], timed and is_clock(cells[-1]), []
    for label, column in zip(labels, cells, strict=True):
        try:
            is_time = clock and column is cells[-1]
            values.append(clock_seconds(column) if is_time else numbers(column, marks))
        except BadCell as error:
            row, cause = error.args
            raise ValueError(f"{table.name}, row {row}: the column {label!r} {cause}.") from None
    if columns.rate:
        return np.arange(len(rows)) / columns.rate, np.array(values).T, labels
    time, label = values.pop(), labels.pop()
    if not clock:
        time = time * _size(table.name, label, columns.time_unit, units.TIME_UNITS, "time")
    if (back := np.flatnonzero(np.diff(time) < -5e-7)).size:
        raise ValueError(
            f"{table.name}, row {rows[back[0] + 1]}: time runs backwards, by "
            f"{time[back[0]] - time[back[0] + 1]:.6g} s. Keep each run in a file of its own."
        )
    return np.maximum.accumulate(time), np.array(values).T, labels


def _angle_size(name: str, label: str, sliding: bool, columns: Columns) -> float:
    """A slider's column is a length, unless it is its motor's angle."""
    known = units.LENGTH_UNITS if sliding and not columns.gears else units.ANGLE_UNITS
    given = columns.angle_unit if columns.angle_unit in known else None
    return _size(name, label, given, known, "angle")


def _size(name: str, label: str, given: str | None, known: dict[str, float], kind: str) -> float:
    unit = given or units.unit_in(label, known)
    if unit is None and (unknown := units.bracketed(label)):
        raise ValueError(
            f"{name}: the column {label!r} is in {unknown!r}, which is none of {', '.join(known)}. "
            f"Convert it, or say which of those it is (--{kind}-unit)."
        )
    return known[unit] if unit else 1.0
