"""Finding which speed belongs to which position, and how the one is integrated into the other.

    Δq = c·(v + β·Δv)

The travel c is the time step, in the entries' own units. β is ½ for smooth motion, 0 for Euler's
method, and ½ + 1/2k for k semi-implicit Euler substeps, which most simulators take.
"""

from typing import NamedTuple

import numpy as np

from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.models.features import sample
from motorlearn.agents.planning.cost import TURN
from motorlearn.arrays import Array

_MOST_ERROR = 0.2  # of a position's typical change
_WINDOW = 8  # steps, over which noise in a position matters that much less
_MOST_ROWS = 300


class Joint(NamedTuple):
    """The entries of a position and of its speed.

    An angle may be shown from the ground while its speed is from the link before. The joint's own
    angle is then the entry less ``sign`` times the ``parent`` entry.
    """

    position: int
    speed: int
    travel: float
    parent: int | None = None
    sign: int = 0


class _Match(NamedTuple):
    error: float
    joint: Joint
    beta: float
    beta_error: float


def find_joints(
    readings: Array, rows: Rows, free: list[int], wrapping: list[int]
) -> tuple[list[Joint], float, int, bool]:
    """The joints among the ``free`` entries, with ``Form``'s ``dt``, ``euler`` and ``implicit``.

    ``readings`` are those before and after each step, (2, rows, entries).
    """
    changes, means = readings[1] - readings[0], readings.mean(axis=0)
    changes[:, wrapping] -= TURN * np.round(changes[:, wrapping] / TURN)
    runs = [
        each
        for each in (rows.windows(1), rows.windows(_WINDOW))
        if len(each) > 4 * each.shape[1] - 3
    ]
    runs = [each[sample(len(each), _MOST_ROWS)] for each in runs]
    sums = [(changes[each].sum(axis=1), means[each].sum(axis=1)) for each in runs]
    speeds = [i for i in free if i not in wrapping]

    def matches(position: int, parent: int | None = None, sign: int = 0) -> list[_Match]:
        found = []
        for change, mean in sums if speeds else ():
            moves = change[:, position] - (0 if parent is None else sign * change[:, parent])
            if not np.quantile(np.abs(moves), 0.5):  # What mostly keeps still is no position.
                continue
            fits = zip(speeds, *_fit(moves, mean[:, speeds], change[:, speeds]), strict=True)
            # Over a window, anything smooth is easier to match.
            found += [
                _Match(
                    error * (1 if change is sums[0][0] else 2),
                    Joint(position, speed, travel, parent, sign),
                    *beta,
                )
                for speed, error, travel, *beta in fits
                if speed != position
            ]
        return [match for match in found if match.error < _MOST_ERROR and match.joint.travel]

    open_matches = [match for position in free for match in matches(position)]
    chosen: list[_Match] = []
    while open_matches:
        chosen.append(min(open_matches, key=lambda match: match.error))
        taken = {entry for match in chosen for entry in match.joint[:2]}
        if (parent := chosen[-1].joint.position) in wrapping:
            open_matches += [m for i in wrapping for s in (1, -1) for m in matches(i, parent, s)]
        open_matches = [match for match in open_matches if not taken & {*match.joint[:2]}]
    if not chosen:
        return [], 1.0, 0, False

    # Speeds that share the positions' units keep their own values.
    surest = min(chosen, key=lambda match: match.error)
    dt = abs(surest.joint.travel)
    if surest.error > 1e-6 and abs(float(f"{dt:.2g}") / dt - 1) < 0.004 + 0.1 * surest.error:
        dt = float(f"{dt:.2g}")  # Most time steps are round.
    joints = [
        joint._replace(travel=np.sign(joint.travel) * dt)
        if abs(abs(joint.travel) / dt - 1) < 0.03 + error
        else joint
        for error, joint, _, _ in chosen
    ]
    lean = surest.beta - 0.5
    if abs(lean) < max(0.045, 4 * surest.beta_error):
        return joints, dt, 0, False
    return joints, dt, max(round(0.5 / abs(lean)), 1), bool(lean > 0)


def _fit(moves: Array, means: Array, changes: Array) -> tuple[list[float], ...]:
    """For each candidate speed: the relative error, c, β and β's standard error."""
    moves, size = moves[:, None], np.quantile(np.abs(moves), 0.75) + 1e-30
    # Slow steps lead, since a fast one may have turned further than it shows.
    weights = 1 / (moves**2 + size**2) / (1 + (means / (np.median(np.abs(means), 0) + 1e-30)) ** 4)
    for _ in range(3):  # Reweighted, so that impacts drop out.
        mm, mc, cc, my, cy = (
            (weights * a * b).sum(axis=0) + 1e-150
            for a, b in (
                (means, means),
                (means, changes),
                (changes, changes),
                (means, moves),
                (changes, moves),
            )
        )
        determinant = np.maximum(mm * cc - mc**2, 1e-9 * mm * cc)
        lean = np.clip((mm * cy - mc * my) / (cc * my - mc * cy + 1e-200), -0.5, 0.5)
        speeds = means + lean * changes
        travel = (weights * speeds * moves).sum(axis=0) / ((weights * speeds**2).sum(0) + 1e-150)
        errors = np.abs(moves - travel * speeds)
        typical = np.quantile(errors, 0.75, axis=0)
        weights = 1 / (moves**2 + size**2) / (1 + (errors / (3 * typical + 1e-9 * size)) ** 2)
    beta_errors = typical / size * np.sqrt(mm / determinant) / (np.abs(travel) + 1e-150)
    return (typical / size).tolist(), travel.tolist(), (lean + 0.5).tolist(), beta_errors.tolist()
