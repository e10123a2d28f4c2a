"""Checks on names and options, with one-line errors that give the nearest valid choice."""

import math
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from numbers import Integral, Real


def check_choice(what: str, name: object, choices: Collection[str]) -> str:
    """Return ``name`` if it is one of ``choices``."""
    if isinstance(name, str) and name in choices:
        return name
    lowered = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(str(name).lower(), lowered, n=1, cutoff=0.5)
    hint = f" Did you mean {lowered[nearest[0]]!r}?" if nearest else ""
    valid = f"Choose from: {', '.join(choices)}." if choices else "There are none."
    raise ValueError(f"Unknown {what} {name!r}.{hint} {valid}")


def check_names(what: str, names: Iterable[str], choices: Collection[str]) -> None:
    """Refuse the first of ``names`` that is not one of ``choices``."""
    for name in names:
        check_choice(what, name, choices)


def check_flag(name: str, value: object) -> bool:
    """Return ``value`` if it is true or false, as the text "false" is not."""
    if value not in (True, False):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_count(name: str, value: object, low: int = 0, high: int = 10**12) -> int:
    """Return ``value`` if it is a whole number from ``low`` to ``high``; 1e4 counts as one."""
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if not whole or isinstance(value, bool) or not low <= (count := int(value)) <= high:  # type: ignore[call-overload]
        raise ValueError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}.")
    return int(count)


def check_number(
    name: str, value: object, low: float = -math.inf, high: float = math.inf, *, above: bool = False
) -> float:
    """Return ``value`` if it is finite and from ``low`` (or ``above`` it) to ``high``."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (math.isfinite(number) and low <= number <= high) or (above and number == low):
        limits = [f" {'above' if above else 'at least'} {low:g}"] if low > -math.inf else []
        limits += [f" at most {high:g}"] if high < math.inf else []
        raise ValueError(f"{name} must be a finite number{' and'.join(limits)}, not {value!r}.")
    return number
