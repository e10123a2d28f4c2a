"""What a reproduction reports."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias


@dataclass(frozen=True)
class Finding:
    """One measured result beside the published number or stated trend."""

    source: str  # such as "Table 2.3" or "Figure 4-10"
    quantity: str
    published: str
    measured: str
    agrees: bool  # computed from the measurement


# An experiment writes its plots into the folder that it is given.
Experiment: TypeAlias = Callable[[Path], Iterator[Finding]]
