"""Where a log keeps what, and how the user names its columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from motorlearn.agents.logs.units import ANGLE_UNITS, LENGTH_UNITS, TIME_UNITS, TORQUE_UNITS
from motorlearn.arrays import Array
from motorlearn.options import check_choice, check_number

PASSIVE = "-"
_NUMBERS = re.compile(r"(\d+)(?:-(\d+))?")


@dataclass(frozen=True)
class Columns:
    """Where a log keeps what. A unit of None is the one that its header gives, or else SI.

    Attributes:
        angles: The column of each joint that is logged, from the base out.
        torques: That of each one that is not ``passive``.
        passive, sliding, left_out: Places among the ``angles``.
        rate: Rows a second, in place of the column ``time``.
        gears: Each motor's turn for a unit turn of each joint, if the columns are the motors'.
        torque_constants: What each torque's column is multiplied by.
        topic: A ROS bag's.
    """

    time: str
    angles: tuple[str, ...]
    torques: tuple[str, ...]
    time_unit: str | None = None
    angle_unit: str | None = None
    torque_unit: str | None = None
    passive: tuple[int, ...] = ()
    sliding: tuple[int, ...] = ()
    left_out: tuple[int, ...] = ()
    rate: float | None = None
    gears: tuple[tuple[float, ...], ...] | None = None
    torque_constants: tuple[float, ...] | None = None
    topic: str | None = None

    def __post_init__(self) -> None:
        check_choice("time unit", self.time_unit or "s", TIME_UNITS)
        check_choice("angle unit", self.angle_unit or "rad", ANGLE_UNITS | LENGTH_UNITS)
        check_choice("torque unit", self.torque_unit or "Nm", TORQUE_UNITS)
        if self.rate is not None:
            check_number("rate", self.rate, 0, above=True)

    @property
    def kept(self) -> list[int]:
        """The places of the model's joints among the ``angles``."""
        return [joint for joint in range(len(self.angles)) if joint not in self.left_out]

    @property
    def powered(self) -> list[int]:
        """The place of each of the ``torques``' joints among the ``angles``."""
        return [joint for joint in range(len(self.angles)) if joint not in self.passive]

    @property
    def joints(self) -> tuple[str, ...]:
        """The labels of the model's joints."""
        return tuple(self.angles[joint] for joint in self.kept)

    @property
    def driven(self) -> tuple[int, ...]:
        """Which of the model's joints have motors."""
        return tuple(place for place, joint in enumerate(self.kept) if joint not in self.passive)

    @property
    def motors(self) -> tuple[str, ...]:
        """The labels of the model's torques."""
        return tuple(self.torques[self.powered.index(self.kept[x])] for x in self.driven)

    @property
    def shafts(self) -> Array:
        """The rows of the ``gears`` that couple the model's joints, each over its own ratio."""
        gears = np.eye(len(self.angles)) if self.gears is None else np.array(self.gears)
        rows = gears[:, self.kept][np.count_nonzero(gears[:, self.kept], axis=1) > 1]
        return np.asarray(rows / np.abs(rows).max(axis=1, keepdims=True, initial=0))


def listed(names: Any) -> tuple[str, ...]:
    """Names or numbers, which may come in one string with commas between."""
    if isinstance(names, str | int):
        names = [name.strip() for name in str(names).split(",")]
    return tuple(PASSIVE if name in (None, "") else str(name) for name in names)


def find(labels: Sequence[str], name: str) -> list[int]:
    """The columns of this name; failing that in any letter case, and then with a unit after it."""
    if name in labels:
        return [place for place, label in enumerate(labels) if label == name]
    keys, key = [_key(label) for label in labels], _key(name)
    bare = [re.sub(r"\s*[\[(][^\[(]*$", "", label) for label in keys]
    for found in (keys, bare):
        if places := [place for place, label in enumerate(found) if label == key]:
            return places
    return [place for place, label in enumerate(keys) if "*" in key and fnmatchcase(label, key)]


def select(labels: Sequence[str], name: str, where: str) -> list[int]:
    """The places of the columns that a name, a pattern, a number or a range such as 2-8 means."""
    places = find(labels, name)
    if not places and (span := _NUMBERS.fullmatch(name)):
        first, last = int(span[1]), int(span[2] or span[1])
        places = list(range(first - 1, last)) if 1 <= first <= last <= len(labels) else []
    several = "*" in name or _NUMBERS.fullmatch(name) or _is_matrix(labels, places)
    if not places or (len(places) > 1 and not several):
        shown = ", ".join(" ".join(label.split())[:40] for label in labels[:40])
        cause = "more than one" if places else "no"
        raise ValueError(f"{where}: there is {cause} column {name!r}. The columns are {shown}.")
    return places


def gear_matrix(ratios: Any, joints: int) -> tuple[tuple[float, ...], ...]:
    """From a matrix, each motor's ratio, or text such as "32,45,32,3:2=32", which couples one."""
    gears: Array
    try:
        if isinstance(ratios, str):
            gears = np.diag([float(x) for x in listed(ratios) if "=" not in x])
            for coupling in (x for x in listed(ratios) if "=" in x):
                motor, joint, ratio = re.split("[:=]", coupling)
                places = range(1, len(gears) + 1)
                gears[places.index(int(motor)), places.index(int(joint))] = float(ratio)
        else:
            gears = np.array(ratios, dtype=float, ndmin=1)
            gears = np.diag(gears) if gears.ndim == 1 else gears
        sound = gears.shape == (joints, joints) and np.linalg.cond(gears) < 1e9
    except ValueError:
        sound = False
    if not sound:
        raise ValueError(
            f"gear_ratios must be {joints} numbers other than 0, and then any couplings as "
            f"MOTOR:JOINT=RATIO; or an invertible matrix. It is {ratios!r}."
        )
    return tuple(map(tuple, gears.tolist()))


def torque_constants(constants: Any, motors: int) -> tuple[float, ...]:
    try:
        given = listed(constants) if isinstance(constants, str) else constants
        values = np.broadcast_to(np.array(given, dtype=float), motors)
    except ValueError:
        values = np.zeros(1)
    if not (np.isfinite(values).all() and values.all()):
        raise ValueError(
            f"torque_constants must be 1 or {motors} numbers other than 0, not {constants!r}."
        )
    return tuple(values.tolist())


def _key(label: str) -> str:
    return " ".join(label.casefold().split())


def _is_matrix(labels: Sequence[str], places: list[int]) -> bool:
    return all(re.search(r"\[\d+\]$", labels[place]) for place in places)
