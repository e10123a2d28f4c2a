"""Wild values that a function returns now and then, such as a simulator's error code.

A value that is far too steep a rise or fall from the points near it is a suspect. It may be a real
wall or well, so the point is evaluated again. If that gives a calm value, the first was a glitch.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from motorlearn.arrays import Array, Mask

_STEEP = 20.0  # times what the other points' values suggest
_GAP, _MOST_WILD = (
    10.0,
    0.45,
)  # Up to this share of them are disregarded, if they stand so far apart.
_RECENT, _RECENT_IF_GLITCHY = 24, 100  # evaluations that are judged
_FALSE_ALARMS = 2  # among those, after which suspects are believed until a glitch is proved
_TRIES = 4  # at one point, once the function is known to have glitches


class Review(NamedTuple):
    glitches: Mask  # for every evaluation
    doubtful: int | None  # an evaluation to repeat


def review(points: Array, values: Array, known: Mask) -> Review:
    """The ``known`` glitches with any that are now proved, and what to repeat next."""
    rows = np.flatnonzero(np.isfinite(values) & ~known)
    if len(rows) < 6:
        return Review(known, None)
    glitchy = bool(known.any())
    count = min(_RECENT_IF_GLITCHY if glitchy else _RECENT, len(rows))
    twins, levels, usual = _expectations(points[rows], values[rows], count, glitchy)
    recent, middle = rows[-count:], np.median(values[rows])
    rises = np.abs(values[recent] - levels)
    steep = rises > _STEEP * usual
    # Where there are glitches, a repeat that differs need not mean noise.
    disputed = glitchy & (twins & (values[rows] != values[recent, None])).any(axis=1)

    glitches, unsure, believed = known.copy(), [], set()
    for k in sorted(np.flatnonzero(steep | disputed), key=lambda k: -rises[k]):
        again = values[rows[twins[k]]]
        # The level may itself come from glitches, so the median of all values must agree.
        nearer = np.abs(again - middle) < abs(values[recent[k]] - middle)
        calmer = again[(np.abs(again - levels[k]) < rises[k] / 4) & nearer]
        if len(calmer) if steep[k] else len(set(calmer)) < len(calmer):
            glitches[recent[k]] = True
        elif len(again) < (3 if not steep[k] else _TRIES if glitchy else 2):
            unsure.append(int(recent[k]))
        elif steep[k]:
            believed.add(int(twins[k].argmax()))
    if (glitches != known).any():  # They may have hidden others.
        return review(points, values, glitches)
    curious = unsure and len(believed) < _FALSE_ALARMS + known.sum()
    return Review(known, unsure[0] if curious else None)


def _expectations(
    points: Array, values: Array, count: int, glitchy: bool
) -> tuple[Mask, Array, Array]:
    """For the last ``count`` points: which are equal to each, a level, and a usual rise from it."""
    own, each = np.arange(len(points) - count, len(points)), np.arange(count)
    distances = cdist(points[own], points)
    twins = distances == 0
    distances[each, own] = np.inf
    nearest = np.argpartition(distances, 2, axis=1)[:, :3]
    reach = distances[each[:, None], nearest].max(axis=1, keepdims=True) + 1e-100
    base = nearest[each, np.argsort(values[nearest], axis=1)[:, 1]]  # the median of the three

    # What each other point's rise from the base suggests at this reach, at a power from 1 to 2.
    spans = cdist(points[base], points)
    ratios = reach / np.maximum(spans, reach / 3)
    suggested = np.abs(values - values[base, None]) * np.maximum(ratios, ratios * ratios) * ~twins
    suggested = -np.sort(-suggested, axis=1)
    # The steepest may be a glitch too, and so may a group that is far steeper than the rest.
    telling = ((spans > reach / 3) & ~twins).sum(axis=1, keepdims=True)
    ranks = np.arange(1, len(points))
    gaps = (suggested[:, :-1] > _GAP * suggested[:, 1:]) & (ranks <= _MOST_WILD * telling)
    skipped = np.maximum((gaps * ranks).max(axis=1), 1 + glitchy * telling[:, 0] // 5)
    usual = suggested[each, skipped]
    return twins, values[base], np.where(usual > 0, usual, np.inf)
