"""The units that a log's header may give, and their sizes in SI."""

import math
import re

TIME_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0, "days": 86_400.0}
ANGLE_UNITS = {"rad": 1.0, "mrad": 1e-3, "deg": math.pi / 180, "rev": 2 * math.pi}
LENGTH_UNITS = {"m": 1.0, "cm": 1e-2, "mm": 1e-3}
CURRENT_UNITS = {"A": 1.0, "mA": 1e-3}
TORQUE_UNITS = CURRENT_UNITS | {
    "Nm": 1.0,
    "Ncm": 1e-2,
    "mNm": 1e-3,
    "kNm": 1e3,
    "kgcm": 0.0980665,
    "N": 1.0,
    "kN": 1e3,
}
_SPELLINGS = {
    spelling: unit
    for unit, spellings in {
        "s": "sec secs second seconds",
        "ms": "msec msecs millis millisecond milliseconds",
        "us": "μs usec usecs micros microsecond microseconds",
        "ns": "nsec nsecs nanos nanosecond nanoseconds",
        "min": "mins minute minutes",
        "rad": "rads radian radians",
        "deg": "° degs degree degrees",
        "rev": "revs turn turns revolution revolutions",
        "a": "amp amps",
        "mnm": "nmm",
        "kgcm": "kgfcm",
    }.items()
    for spelling in spellings.split()
}


def bracketed(label: str) -> str | None:
    """What a label such as "t [ms]" or "u (N·m)" gives as its unit. "q[0]" gives none."""
    found = re.search(r"[\[(]([^\[\]()]*)[\])]\s*$", label)
    return found[1].strip() if found and re.search(r"[^\W\d]|[°%]", found[1]) else None


def unit_in(label: str, units: dict[str, float]) -> str | None:
    """The unit that ends a label such as "t [ms]", "q1_deg" or "°", if it is one of ``units``."""
    words = re.findall(r"[^\W_]+|°", (bracketed(label) or label).casefold())
    word = "".join(words if bracketed(label) else words[-1:])
    unit = {name.casefold(): name for name in units}.get(_SPELLINGS.get(word, word))
    # The a of "motor_a" is part of its name.
    return unit if bracketed(label) or unit not in ("A", "mA", "N", "m") else None
