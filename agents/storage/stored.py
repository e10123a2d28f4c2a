"""An object as a file holds it, before it is built."""

from dataclasses import dataclass

from motorlearn.arrays import Data


@dataclass(frozen=True)
class Stored:
    """The name of one of our classes, and its plain data."""

    kind: str
    data: Data
