"""Which rows are outliers: far from what the other rows predict, and alone in that.

The measure is the studentised leave-one-out residual, in robust standard deviations. A large one is
not enough, since a smooth model also misses the rows at a step, a cusp or a narrow peak. Those come
in company, so a row is kept if the rows around it are missed too.
"""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree
from scipy.special import bdtrc

from motorlearn.agents.models.features import sample
from motorlearn.arrays import Array, Indices, Mask

# The errors (wanted rows, outputs) of predicting rows from the others, and the standard deviations
# that the model expects of them, up to a factor. Takes the wanted rows and those to do without.
HeldOut = Callable[[Indices, Indices], tuple[Array, Array]]

LEAST_ROWS = 12
FAR = 6.0  # standard deviations
_EXTREME = 20.0  # and those of the outputs themselves
_QUARTILE = 0.6745  # the median size of a standard normal
_NEIGHBOURS = 8
_PEER = 0.25  # A neighbour's residual supports a row's if it is this share of it.
_CHANCE = 0.02  # Company is real if stray outliers would bunch like that this rarely.
_NEGLIGIBLE = 2e-4  # of the output's spread: the least standard deviation that is granted
_EXACT = 10.0  # Typical errors below this many of those show that the rows have no noise.
_ROUGH, _DISTURBED = 2.0, 3.5  # scores that noise rarely gives most neighbours, and any of them
_SLIGHT, _IN_GAP, _GROSS = 0.05, 0.6, 100.0  # misses, in ranges of the neighbours' values
_HARMLESS = 0.03  # Outliers that add less than this share to the misfit are not worth a refit.
_PASSES = 4
_SCALE_ROWS, _WHOLE, _MOST_SUSPECTS = 256, 1000, 2000


def find_outliers(
    Y: Array,
    fitted: Mask,
    limit: float,
    places: Callable[[], Array],
    rough: Callable[[], Array],
    held_out: Callable[[Indices], HeldOut],
) -> Mask:
    """The rows that are over ``limit`` standard deviations off in some output, with no support.

    Args:
        Y: The outputs, (rows, outputs).
        fitted: Which of the rows the model has been fitted to.
        limit: In robust standard deviations.
        places: Gives each row's inputs, under the model's metric.
        rough: Gives cheap residuals, which choose the rows to examine among many.
        held_out: Gives the model's leave-one-out errors among some of the rows.
    """
    count, found = len(Y), np.zeros(len(Y), dtype=bool)
    pool, typical, near = np.arange(count), sample(count, _SCALE_ROWS), _Neighbours(places)
    candidates = pool
    if count > _WHOLE:
        candidates = np.union1d(_worst(rough(), fitted), np.flatnonzero(~fitted))
        if not len(candidates):
            return found
        pool = np.union1d(np.union1d(candidates, near.of(candidates)), typical)
    errors_of, floor = held_out(pool), _least_deviation(Y)
    scores, misses = np.zeros(Y.shape), np.zeros(Y.shape)

    def rescore(rows: Indices, without: Indices) -> Array:
        """Update these rows' scores, and return each row's worst."""
        rows = np.union1d(rows, typical)
        errors, deviations = errors_of(np.searchsorted(pool, rows), np.searchsorted(pool, without))
        errors, deviations = np.abs(errors), deviations + 1e-300
        scale = np.median((errors / deviations)[np.searchsorted(rows, typical)], axis=0)
        misses[rows] = errors
        scores[rows] = errors / np.maximum(deviations * (scale / _QUARTILE), floor)
        worst: Array = scores.max(axis=1)
        return worst

    worst = rescore(candidates, pool[:0])
    if worst.max() <= limit:
        return found
    suspects = candidates[worst[candidates] > limit / 2]
    around = near.of(suspects)
    examined = np.union1d(suspects, around)
    worst = rescore(examined, pool[:0]) if count > _WHOLE else worst

    # An outlier spoils its neighbours' predictions, so take out the worst of each neighbourhood
    # and look again. The last look is the one that counts.
    out = ~fitted
    for _ in range(_PASSES):
        rivals = np.where(out[around], 0.0, worst[around]).max(axis=1)
        chosen = ~fitted
        chosen[suspects] |= (worst[suspects] > limit) & (
            out[suspects] | (worst[suspects] >= rivals)
        )
        if (chosen == out).all():
            break
        out = chosen
        worst = rescore(examined, np.flatnonzero(out & fitted))

    far = worst[suspects] > limit
    rows, around = suspects[far], around[far]
    output = scores[rows].argmax(axis=1)
    theirs, miss = scores[around, output[:, None]], misses[rows, output]
    spans = _spans(Y[around, output[:, None]], theirs)
    # A model that rounds off a corner misses a row by less than its neighbours' values differ, and
    # disturbs some of them too. Along a line of exact rows, one alone may show the corner.
    exact = np.median(misses[typical], axis=0) < _EXACT * floor
    allowed = np.where(exact[output] & _in_line(near.points[around]), _IN_GAP, _SLIGHT)
    kept = miss < spans * np.where(theirs.max(axis=1) > _DISTURBED, 1.0, allowed)
    rough = (miss < _GROSS * spans) & (np.median(theirs, axis=1) > _ROUGH * max(FAR / limit, 1))
    kept |= _accompanied(worst[rows], theirs, rough, count)
    kept |= _bunched(near.points, rows, worst[rows])
    # A fit that is bent far enough to lower an outlier's score can also invent its support.
    if limit < FAR and fitted.all() and len(rows) and worst.max() < 2.5 * FAR:
        kept[miss.argmax()] &= miss.max() < spans[miss.argmax()]
    rows = rows[~kept]
    found[rows] = np.linalg.norm(worst[rows]) > np.sqrt(_HARMLESS * count) or not fitted.all()
    return found


def find_extremes(Y: Array, places: Callable[[], Array]) -> Mask:
    """The outliers from the median, which show even when they are enough to wreck any fit."""
    errors = Y - np.median(Y, axis=0)
    if (np.abs(errors) <= _EXTREME / _QUARTILE * np.median(np.abs(errors), axis=0)).all():
        return np.zeros(len(Y), dtype=bool)

    def held_out(pool: Indices) -> HeldOut:
        return lambda wanted, _: (errors[pool[wanted]], np.ones(1))

    return find_outliers(Y, np.ones(len(Y), bool), _EXTREME, places, lambda: errors, held_out)


class _Neighbours:
    """Each row's nearest others, from a tree that is built only if it is asked."""

    def __init__(self, places: Callable[[], Array]) -> None:
        self._places = places
        self._tree: KDTree | None = None

    def of(self, rows: Indices) -> Indices:
        if self._tree is None:
            self.points = self._places()
            self._tree = KDTree(self.points, balanced_tree=False)
        count = min(_NEIGHBOURS, len(self.points) // 4)
        nearest = self._tree.query(self.points[rows], count + 1)[1]
        # Among equal inputs a row need not come first, or at all.
        order = np.argsort(nearest == rows[:, None], axis=1, kind="stable")
        others: Indices = np.take_along_axis(nearest, order[:, :count], axis=1)
        return others


def _worst(residuals: Array, fitted: Mask) -> Indices:
    """The fitted rows whose residuals stand out, or the worst of them if they are many."""
    sizes = np.abs(residuals)
    sizes = (sizes / (np.median(sizes, axis=0) / _QUARTILE + 1e-100)).max(axis=1) * fitted
    rows = np.flatnonzero(sizes > 0.7 * FAR)
    return rows[np.argsort(-sizes[rows])[: min(_MOST_SUSPECTS, len(sizes) // 8)]]


def _least_deviation(Y: Array) -> Array:
    """For each output, the least standard deviation that a residual is measured against.

    Most rows of a sparse reward have one value. That is no evidence of low noise, and the other
    rows are all that there is to learn, so a row must stand out from those.
    """
    sizes = np.sort(np.abs(Y - np.median(Y, axis=0)), axis=0)
    others = np.count_nonzero(sizes, axis=0)
    large = sizes[len(Y) - 1 - others // 10, np.arange(Y.shape[1])]
    least: Array = np.where(2 * others < len(Y), large, _NEGLIGIBLE * sizes[len(Y) // 2])
    return least + 1e-200


def _spans(values: Array, theirs: Array) -> Array:
    """The range of each row's neighbours' values, without those that are far off themselves."""
    trusted = theirs <= np.maximum(np.median(theirs, axis=1), _DISTURBED)[:, None]
    highest, lowest = np.where(trusted, values, -np.inf), np.where(trusted, values, np.inf)
    spans: Array = highest.max(axis=1) - lowest.min(axis=1)
    return spans


def _accompanied(scores: Array, theirs: Array, rough: Mask, count: int) -> Mask:
    """Which far rows have support in ``theirs``, their neighbours' scores, nearest first."""
    # At the ``rough`` rows most neighbours are missed too. Misfit in such a place spans orders of
    # magnitude, as it does near a pole, hence the square.
    rough = rough & (scores <= FAR * np.median(theirs, axis=1) ** 2)
    peers = (theirs > np.maximum(_PEER * scores, FAR / 2)[:, None]).cumsum(axis=1)
    # Outliers also meet by chance, at a rate that those with no peers reveal.
    strays = 1 + np.count_nonzero(~rough & (peers[:, -1] == 0))
    chance = bdtrc(peers - 1, np.arange(1, theirs.shape[1] + 1), strays / count)
    # A metric that was learned with two outliers tends to bring them together.
    chance = np.where(peers == 1, 5 * chance, chance).min(axis=1)
    # The more of those there are, the more chances they have, and the likelier a bunch is theirs.
    supported: Mask = rough | (strays**2 * chance < _CHANCE)
    return supported


def _in_line(points: Array) -> Mask:
    """Which sets of points, (sets, points, inputs), spread in one direction only."""
    spreads = np.linalg.svd(points - points.mean(axis=1, keepdims=True), compute_uv=False) ** 2
    straight: Mask = spreads[:, 0] > 0.95 * spreads.sum(axis=1)
    return straight


def _bunched(points: Array, rows: Indices, scores: Array) -> Mask:
    """Which of these rows share a range of one input that is too narrow for chance.

    The rows of a feature that depends on few of many inputs are not each other's neighbours.
    """
    count, bunched = len(rows), np.zeros(len(rows), dtype=bool)
    sizes = {size for size in (count, 3 * count // 4, count // 2) if size >= 3}
    for column in points.T if sizes else ():
        every, order = np.sort(column), np.argsort(column[rows])
        low, high = (
            np.searchsorted(every, column[rows][order], side) for side in ("left", "right")
        )
        for size in sizes:
            shares = (high[size - 1 :] - low[: count - size + 1]) / len(every)
            first = int(shares.argmin())
            tries = count * points.shape[1] * len(sizes)
            if tries * bdtrc(size - 2, count - 1, shares[first]) < _CHANCE:
                group = order[first : first + size]
                bunched[group] |= _PEER * scores[group] < np.median(scores[group])
    return bunched
