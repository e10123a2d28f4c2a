"""Columns of numbers and clock times, as spreadsheets and loggers write them."""

import re

import numpy as np
import pandas as pd

from motorlearn.arrays import Array, Mask

# Thousands that are grouped in a way that leaves no doubt. One lone point or comma is decimal.
_GROUPED = re.compile(
    r"^(?![+-]?\d+[.,]\d+$)[+-]?[1-9]\d{0,2}([.,'\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?$"
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ][\d:.+\-Z]+")
_CLOCK = re.compile(
    r"^(?=.{,80}$)(?P<date>.*\d[^:]*?[ T])??"
    r"(?:(?P<hours>\d+):)?(?P<minutes>\d+):(?P<seconds>[0-6]\d(?:[.,]\d+)?)"
    r"\s*(?:(?P<half>[ap])\.?m\.?)?\s*(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<zone>\d\d):?(?P<rest>\d\d)?)?$",
    re.IGNORECASE,
)


class BadCell(ValueError):
    """Carries the cell's row, and then the cause."""


def numbers(cells: pd.Series, marks: set[str]) -> Array:
    """The cells' values. ``marks`` gathers one file's decimal marks, of which it may have one."""
    values = cells
    if cells.dtype.kind not in "iuf":
        text = cells.astype(str).str.strip().str.replace("−", "-")
        text = text.str.replace(_GROUPED, lambda found: found[0].replace(found[1], ""), regex=True)
        values = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
        # pandas parses a long file in parts, so some of the cells may be numbers already.
        written = values.notna() & cells.map(lambda cell: isinstance(cell, str))
        for mark in ".,":
            marked = text.str.contains(mark, regex=False, na=False) & written
            mixed = "though other cells have another decimal mark; use one, and no thousands marks"
            _refuse(cells, marked.to_numpy() & bool(marks - {mark}), mixed)
            marks |= {mark} if marked.any() else set()
    result: Array = values.to_numpy(dtype=float)
    _refuse(cells, ~np.isfinite(result), "which is not a number")
    return result


def is_clock(cells: pd.Series) -> bool:
    return cells.dtype.kind in "mM" or ":" in str(cells.iloc[0])


def clock_seconds(cells: pd.Series) -> Array:
    """Clock times as seconds since midnight on their first day, or since 1970 if they are ISO."""
    if cells.dtype.kind == "m":
        seconds = cells.dt.total_seconds()
    elif cells.dtype.kind == "M" or _ISO.fullmatch(cells.iloc[0]):
        times = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
        seconds = (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    else:
        seconds = _through_midnight(cells.str.strip().str.extract(_CLOCK))
    _refuse(cells, seconds.isna().to_numpy(), "which is not a time")
    return np.asarray(seconds, dtype=float)


def _through_midnight(clock: pd.DataFrame) -> pd.Series:
    """Only differences matter, so a new date is the next day, in whatever order it is written."""
    hours, zone, rest = (clock[part].astype(float).fillna(0) for part in ("hours", "zone", "rest"))
    hours = hours.where(clock["half"].isna(), hours % 12 + 12 * clock["half"].isin(["p", "P"]))
    ahead = (60 * zone + rest) * np.where(clock["sign"] == "-", -1, 1)
    minutes = 60 * hours + clock["minutes"].astype(float) - ahead
    seconds = 60 * minutes + clock["seconds"].str.replace(",", ".").astype(float)
    turn, date = np.where(clock["hours"].isna(), 3600.0, 86_400.0), clock["date"].fillna("")
    turned = (date != date.shift().bfill()) | ((date == "") & (seconds.diff() < -0.95 * turn))
    return seconds + (turn * turned).cumsum()


def _refuse(cells: pd.Series, bad: Mask, cause: str) -> None:
    if bad.any():
        row, cell = cells.index[bad.argmax()], cells.iloc[bad.argmax()]
        raise BadCell(row, "is empty" if pd.isna(cell) else f"holds {str(cell)[:40]!r}, {cause}")
