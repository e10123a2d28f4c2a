"""The search for a Gaussian network's likeliest hyperparameters, in stages of ever more rows."""

import numpy as np

from motorlearn.agents.models.features import distinct_rows, sample
from motorlearn.agents.models.interactions import strongest_interaction
from motorlearn.agents.models.likelihood import Evidence, Hyperparameters
from motorlearn.arrays import Array

_FIRST_ROWS = 200
# Values of log W², for standardised inputs: an input is idle below the first, weak below the second
# and revived at the third.
_IDLE, _WEAK, _REVIVED = -8.0, -3.5, -1.5
_REVIVALS = 3


def maximise_likelihood(
    Z: Array,
    target: Array,
    weights: Array,
    *,
    degree: int = 1,
    full: bool = False,
    start: Hyperparameters | None = None,
    afresh: bool = True,
    steps: int = 50,
    most_rows: int = 1000,
) -> tuple[Hyperparameters, int]:
    """The most probable hyperparameters for scaled inputs, one scaled output and weights near 1.

    A search ``afresh`` begins on a few rows, where steps are cheap, and goes on to ``most_rows``.
    If there is a ``start`` as well, the last stage begins from the better of the two. Also
    returns the number of steps in the last stage.
    """
    distinct = distinct_rows(Z, target)

    def evidence(count: int, full: bool) -> Evidence:
        rows = distinct[sample(len(distinct), count)]
        return Evidence(Z[rows], target[rows], weights[rows], degree, full)

    counts = [min(len(distinct), most_rows)]
    last = evidence(counts[0], full)
    if len(distinct) < 3 or not target.any():
        return last.unpack(last.centre), 0
    starts = [] if start is None else [last.pack(start)]
    if afresh or start is None:
        while counts[0] > 1.5 * max(_FIRST_ROWS, 10 * Z.shape[1]):
            counts.insert(0, counts[0] // 2)
        stage = last if len(counts) == 1 and not full else evidence(counts[0], False)
        best = _reconsidered(stage, stage.explore(steps), steps)
        if stage is last and start is None:
            return best, last.steps
        for count in counts[0 if full else 1 : -1]:
            stage = evidence(count, full)
            optimum = stage.refine([stage.pack(best), *stage.starts()[1:]], steps)
            best = _reconsidered(stage, optimum[0], steps)
        # More rows may resolve what fewer took for noise, so the narrow starts get another chance.
        starts += [last.pack(best), *last.starts()[1:]]
    vector = last.refine(starts, steps)[0]
    return _reconsidered(last, vector, steps) if afresh else last.unpack(vector), last.steps


def _reconsidered(evidence: Evidence, vector: Array, steps: int) -> Hyperparameters:
    """This optimum, or a better one from beyond two traps where slopes in logarithms vanish."""
    size, varies = evidence.size, evidence.Z.any(axis=0)
    if size < 3 or len(evidence.Z) < 50 or not steps or not (here := evidence.misfit(vector)):
        return evidence.unpack(vector)
    value, residuals, variance = here

    def try_from(start: Array) -> bool:
        nonlocal vector, value, residuals, variance
        found, lower = evidence.refine([start], steps)
        if not (lower < value - 1 and (there := evidence.misfit(found))):
            return False
        vector, (value, residuals, variance) = found, there
        return True

    # Many idle inputs, each weighted a little, tell the rows apart and so stand in for the noise.
    weak = varies & (vector[:size] < _WEAK)
    if (weak & (vector[:size] > _IDLE)).sum() >= 4 and vector[size + 1] < np.log(variance / 10):
        start = vector.copy()
        start[:size] -= 3 * weak
        start[size + 1] = np.log(variance)
        try_from(start)

    for _ in range(_REVIVALS):
        if not (idle := varies & (vector[:size] < _IDLE / 2 + _WEAK / 2)).any():
            break
        if not len(inputs := strongest_interaction(evidence.Z, residuals, idle)):
            break
        start = vector.copy()
        start[inputs] = np.maximum(start[inputs], _REVIVED)
        # Where the Gaussians were all but switched off, their variance was arbitrary.
        start[size + 1] = np.log(variance / 2)
        start[size] = np.clip(start[size], start[size + 1] + 1, start[size + 1] + 4)
        if not try_from(start):
            break
    return evidence.unpack(vector)
