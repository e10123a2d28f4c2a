"""The factors that a reward, or any other function of a step, may be built from."""

from itertools import combinations, pairwise, product
from typing import NamedTuple

import numpy as np

from motorlearn.agents.dynamics import terms
from motorlearn.agents.dynamics.rows import spread
from motorlearn.arrays import Array, Indices, Mask

# What a variable is. An angle that wraps has no value of its own, only a cosine and a sine.
WRAPPING, POSITION, SPEED, OTHER, CONTROL, PREVIOUS, DERIVED, GOAL, PHASE = range(9)
_MOST_GOALS = 6  # that are tried against every variable
_HARMONICS = (1, 2, 3)
_KNOTS = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)  # shares of a direction's range

Basis = list[tuple[int, ...]]  # terms, each as its factors


class Dictionary(NamedTuple):
    """Candidate factors, in the form of ``Terms``.

    Attributes:
        algebraic: Which factors have no constant to fit, so that a formula may hold exactly.
        norms: Runs of directions whose Euclidean length is a candidate.
        bounded: Which factors stay bounded wherever a plan goes.
        bases: Sets of terms for a reward. The first spans a parabola in each variable. The others
            span the squared errors of a linkage's points and speeds from a periodic reference.
        linkages: Sets that span the points of a planar linkage, their speeds, and a spatial one's.
        distance: The set that spans the squared distance from a linkage's point to a goal, if any.
    """

    directions: Array
    factors: Array
    algebraic: Mask
    bounded: Mask
    norms: list[Indices]
    bases: list[Basis]
    linkages: list[Basis]
    distance: Basis


def make_dictionary(Z: Array, roles: Indices) -> Dictionary:
    """The factors of variables with these ``roles``, sized to the rows ``Z``."""
    unit, varies = np.eye(len(roles)), np.ptp(Z, axis=0) > 0
    directions: list[Array] = []
    factors: list[tuple[float, ...]] = []

    def having(*wanted: int) -> list[int]:
        return [int(i) for i in np.flatnonzero(np.isin(roles, wanted) & varies)]

    def add(direction: Array, *shapes: tuple[int, float, float], **flags: bool) -> int:
        """Each shape is (kind, shift, scale). Returns the direction's index."""
        same = (k for k, known in enumerate(directions) if np.array_equal(known, direction))
        if (index := next(same, len(directions))) == len(directions):
            directions.append(direction)
        for shape in shapes:
            bounded = flags.get("bounded") or shape[0] in _BOUNDED
            factors.append((index, *shape, not flags.get("shaped"), bounded))
        return index

    def add_shapes(direction: Array) -> None:
        values = Z @ direction
        gain, knots = (
            1 / spread(values[:, None])[0],
            values.min() + np.ptp(values) * np.array(_KNOTS),
        )
        shapes = [
            (terms.HINGE, knot, side * gain) for knot in (0.0, *knots[1:-1]) for side in (1, -1)
        ]
        shapes += [(terms.ABSOLUTE, knot, gain) for knot in (0.0, *knots[1:-1])]
        shapes += [(terms.SQUARE, knot, gain) for knot in knots[::3]]
        shapes += [(terms.GAUSSIAN, at, k * gain) for at in (0.0, *knots[::3]) for k in (0.3, 1.0)]
        shapes += [
            (terms.GAUSSIAN, at, 3 * gain) for at in np.linspace(knots[0], knots[-1], 8)[1:-1]
        ]
        add(direction, *shapes, shaped=True)

    square, waves = (terms.SQUARE, 0.0, 1.0), [(terms.COSINE, at, 1.0) for at in (0, np.pi / 2)]
    for i in having(POSITION, SPEED, OTHER, CONTROL, PREVIOUS, DERIVED, GOAL, PHASE):
        add(unit[i], (terms.LINE, 0.0, 1.0), square, bounded=roles[i] in (CONTROL, GOAL, PHASE))
    for i in having(POSITION, SPEED, OTHER, CONTROL, DERIVED, PHASE):
        add_shapes(unit[i])
    for now, before in zip(
        *(np.flatnonzero(roles == r) for r in (CONTROL, PREVIOUS)), strict=False
    ):
        add(unit[now] - unit[before], square)

    # A linkage's points move with sums of its angles.
    angles = having(WRAPPING, POSITION)
    pairs = combinations(angles, 2) if len(angles) <= 4 else pairwise(angles)
    sums = [unit[i] + sign * unit[j] for i, j in pairs for sign in (1, -1)]
    sums += [unit[angles[:count]].sum(axis=0) for count in range(3, len(angles) + 1)]
    for direction in (*unit[angles], *sums):
        add(direction, *waves)
    for i in having(WRAPPING):
        quarters = np.pi / 2 * np.arange(4)
        add(unit[i], *((terms.WRAPPED, at, 1.0) for at in quarters))
        add(unit[i], *((terms.BUMP, at, k) for at in quarters for k in (1.0, 3.0)), shaped=True)
    for i in having(PHASE):
        add(
            unit[i],
            *((terms.COSINE, at / k, 2 * np.pi * k) for k in _HARMONICS for at in (0, 0.25)),
        )

    # Distances to a goal. One that has never changed may still be where the reward peaks.
    goals = [int(j) for j in np.flatnonzero((roles == GOAL) & Z.any(axis=0))[:_MOST_GOALS]]
    gaps = {}
    for j in goals:
        for i in having(POSITION, SPEED, OTHER, CONTROL, DERIVED):
            gaps[i, j] = add(unit[i] - unit[j], square, (terms.ABSOLUTE, 0.0, 1.0))
            if roles[i] in (POSITION, OTHER, DERIVED):
                gain = 1 / (np.sqrt(np.mean((Z[:, i] - Z[:, j]) ** 2)) or 1.0)
                add(
                    unit[i] - unit[j],
                    *((terms.GAUSSIAN, 0.0, k * gain) for k in (0.4, 1.2)),
                    shaped=True,
                )
        for i in having(WRAPPING):
            add(unit[i] - unit[j], waves[0], (terms.WRAPPED, 0.0, 1.0))
    places = {i: add(unit[i]) for i in having(POSITION, OTHER, DERIVED)}
    runs = [[places.get(i + k) for k in range(size)] for i in places for size in (2, 3)]
    runs += [[gaps.get((i + k, j + k)) for k in range(size)] for i, j in gaps for size in (2, 3)]
    table = np.array(factors, dtype=float).reshape(-1, 6)
    first = np.abs(np.reshape(directions, (-1, len(roles)))).argmax(axis=1)
    owners = roles[first[table[:, terms.DIRECTION].astype(int)]]
    lone = np.array([np.count_nonzero(directions[int(d)]) == 1 for d in table[:, 0]], dtype=bool)
    linked = [not directions[int(d)][roles == GOAL].any() for d in table[:, 0]]
    return Dictionary(
        np.array(directions).reshape(-1, len(roles)),
        np.ascontiguousarray(table[:, :4]),
        table[:, 4] > 0,
        table[:, 5] > 0,
        [np.array(run) for run in runs if None not in run],
        *_bases(table, owners, lone, np.array(linked, dtype=bool)),
    )


def _bases(
    table: Array, owners: Indices, lone: Mask, linked: Mask
) -> tuple[list[Basis], list[Basis], Basis]:
    """``owners`` is the role of the variable that each factor reads first."""

    def of(kind: int, wanted: tuple[int, ...], among: Mask) -> list[tuple[int, ...]]:
        found = among & (table[:, terms.KIND] == kind) & np.isin(owners, wanted)
        return [(int(f),) for f in np.flatnonzero(found)]

    def products(*sets: list[tuple[int, ...]]) -> set[tuple[int, ...]]:
        return {tuple(sorted(sum(each, ()))) for each in product(*sets)}

    waves = [(), *of(terms.COSINE, (WRAPPING, POSITION), linked)]
    speeds, goals = [(), *of(terms.LINE, (SPEED,), lone)], [(), *of(terms.LINE, (GOAL,), lone)]
    efforts = [(), *of(terms.LINE, (CONTROL, PREVIOUS), lone)]
    plain = of(terms.LINE, (POSITION, OTHER, DERIVED), lone)
    clock = of(terms.COSINE, (PHASE,), lone)
    moved = POSITION, SPEED, OTHER, CONTROL, DERIVED
    bases = [
        of(terms.LINE, moved, lone & (table[:, 4] > 0))
        + of(terms.SQUARE, moved, lone & (table[:, 4] > 0))
    ]
    distance = sorted((products(waves, goals) | products(goals, goals)) - {()}) * (len(waves) > 1)
    if distance and len(goals) > 1:
        bases.append(sorted({*bases[0], *distance}))
    if len(waves) * len(speeds) ** 2 + len(plain) ** 2 > 2000:
        return bases, [waves[1:] + plain + speeds[1:]], distance
    for count in range(2 * bool(clock), len(clock) + 1, 2):
        references = goals + clock[:count]
        basis = products(waves, speeds, references) | products(waves, speeds, speeds)
        basis |= products(plain, plain + references) | products(efforts, efforts)
        bases.append(sorted((basis | products(references, references)) - {()}))
    one: Basis = [()]
    linkages = (products(waves, each) | {*plain, *speeds} for each in (one, speeds, waves))
    return bases, [sorted(basis - {()}) for basis in linkages], distance


_BOUNDED = (terms.COSINE, terms.WRAPPED, terms.GAUSSIAN, terms.BUMP)
