"""Numbers, clock times and units, as spreadsheets and loggers write them in a log's cells."""

import math
import re
from collections.abc import Sequence

import numpy as np

from motorlearn.arrays import Array

TIME_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0, "days": 86_400.0}
ANGLE_UNITS = {"rad": 1.0, "mrad": 1e-3, "deg": math.pi / 180, "rev": 2 * math.pi}
_SPELLINGS = {
    spelling: unit
    for unit, spellings in {
        "s": ("sec", "seconds"),
        "ms": ("msec", "millis", "milliseconds"),
        "us": ("μs", "usec", "micros", "microseconds"),
        "min": ("minutes",),
        "rad": ("radians",),
        "deg": ("°", "degree", "degrees"),
        "rev": ("turns", "revolutions"),
    }.items()
    for spelling in spellings
}

_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,'\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_CLOCK = re.compile(
    r"(?P<date>.*\d[^:]*?[ T])??"
    r"(?:(?P<hours>\d+):)?(?P<minutes>\d+):(?P<seconds>[0-6]\d(?:[.,]\d+)?)"
    r"\s*(?:(?P<half>[ap])\.?m\.?)?\s*(?:z|utc|gmt)?(?:(?P<zone>[+-]\d\d):?(?P<rest>\d\d)?)?",
    re.IGNORECASE,
)


class BadCell(ValueError):
    """Carries the cell's place among those given, and then the cause."""


def unit_in(label: str, units: dict[str, float]) -> str | None:
    """The unit that ends a label such as "t [ms]", "q1_deg" or "°", if it is one of ``units``."""
    words = re.findall(r"[^\W_]+|°", label.casefold())
    unit = _SPELLINGS.get(words[-1], words[-1]) if words else None
    return unit if unit in units else None


class Numbers:
    """Reads one file's numbers, which have decimal points or decimal commas, but not both."""

    def __init__(self) -> None:
        self.mark: str | None = None

    def __call__(self, cells: Sequence[str]) -> Array:
        text = "".join(cells)
        marks = {mark for mark in ".," if mark in text} | set(self.mark or "")
        try:
            values = np.array([cell.replace(",", ".") for cell in cells], dtype=float)
            if len(marks) < 2 and "_" not in text and np.isfinite(values).all():
                self.mark = next(iter(marks), None)
                return values
        except ValueError:
            pass
        return np.array([self._one(cell.strip(), place) for place, cell in enumerate(cells)])

    def _one(self, cell: str, place: int) -> float:
        text = cell.replace("−", "-")
        # One lone point or comma is a decimal mark. Any other grouping leaves no doubt.
        grouped = _GROUPED.fullmatch(text)
        if grouped and not re.fullmatch(r"[+-]?\d+[.,]\d+", text):
            text = text.replace(grouped[1], "")
        try:
            value = math.nan if "_" in text else float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise BadCell(
                place, f"holds {cell[:40]!r}, which is not a number" if cell else "is empty"
            )
        mark = "," if "," in text else "." if "." in text else self.mark
        if self.mark not in (None, mark):
            raise BadCell(
                place,
                f"holds {cell!r}, but other cells have {self.mark!r} as their decimal mark; "
                "use one mark, and no thousands separators",
            )
        self.mark = mark
        return value


class Clock:
    """Reads one file's clock times as seconds, through midnight.

    Only differences matter, so a new date is the next day, in whatever order it is written.
    """

    def __init__(self) -> None:
        self._date: str | None = None
        self._last: float | None = None
        self._passed = 0.0

    def __call__(self, cells: Sequence[str]) -> Array:
        return np.array([self._one(cell.strip(), place) for place, cell in enumerate(cells)])

    def _one(self, cell: str, place: int) -> float:
        if len(cell) > 80 or not (time := _CLOCK.fullmatch(cell)):
            raise BadCell(
                place, f"holds {cell[:40]!r}, which is not a time" if cell else "is empty"
            )
        hours = int(time["hours"] or 0)
        if time["half"]:
            hours = hours % 12 + 12 * (time["half"].lower() == "p")
        zone = time["zone"] or "0"
        minutes = int(time["minutes"]) - 60 * int(zone) - int(zone[0] + (time["rest"] or "0"))
        seconds = 3600 * hours + 60 * minutes + float(time["seconds"].replace(",", "."))
        if self._last is not None:
            turn = TIME_UNITS["days"] if time["hours"] else 3600.0
            if time["date"] != self._date or (
                not self._date and self._last - seconds > 0.95 * turn
            ):
                self._passed += turn
        self._date, self._last = time["date"], seconds
        return self._passed + seconds
