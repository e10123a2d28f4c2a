"""What a trial's first plan promised, beside what the trial earned."""

from typing import NamedTuple, Self

from motorlearn.arrays import Array


class Promise(NamedTuple):
    """The sums of the rewards over the first ``steps`` steps of a trial."""

    trial: int
    steps: int
    promised: float
    earned: float

    @classmethod
    def of(cls, trial: int, promised: Array, earned: Array) -> Self:
        steps = min(len(promised), len(earned))
        return cls(trial, steps, float(promised[:steps].sum()), float(earned[:steps].sum()))
