"""Inferring what the entries of an observation mean, from transitions alone.

Everything is found afresh from all the data, so an inference is given up once they contradict it.
Tests use quantiles, so that noise and a few bad rows do not decide them.
"""

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from motorlearn.agents.dynamics.dictionary import make_dictionary
from motorlearn.agents.dynamics.hardware import Hardware
from motorlearn.agents.dynamics.pursuit import Pursuit
from motorlearn.agents.dynamics.rows import Rows, linear_residuals
from motorlearn.agents.dynamics.space import Clock, StateSpace
from motorlearn.agents.dynamics.terms import COSINE, DIRECTION, KIND, Terms
from motorlearn.agents.learner.joints import Joint, find_joints
from motorlearn.agents.learner.leaps import leap_growth
from motorlearn.agents.models.features import sample
from motorlearn.arrays import Array, Indices

_LONGEST_UNSEEN = 500  # steps, for a deadline that is taken from the clock's bound
_RARELY = 0.05  # of the steps
_MOST_EPISODES, _MOST_ROWS = 8, 300  # that a derived entry is fitted to


class Hypothesis(NamedTuple):
    """What only a model's errors can decide.

    Attributes:
        angles: The entries that are angles, though they never wrap.
        second_order: Whether to integrate speeds into positions.
        goal_matters: Whether goals and clocks enter the dynamics.
        nonlinear: Whether the dynamics are more than linear in controls and quadratic in speeds.
        unseen_speeds: Whether every entry that moves is a position whose speed is not observed.
    """

    angles: tuple[int, ...] = ()
    second_order: bool = True
    goal_matters: bool = False
    nonlinear: bool = False
    unseen_speeds: bool = False


def infer_space(rows: Rows, low: Array, high: Array, hypothesis: Hypothesis) -> StateSpace:
    """The space that these transitions show, given the bounds of the observation space."""
    # The hypotheses about speeds are of smooth motion, so they have no say in whether it is.
    plain = hypothesis._replace(second_order=True, unseen_speeds=False)
    space = _infer(rows, low, high, plain, smooth=True)
    if growth := leap_growth(space, rows):
        return replace(_infer(rows, low, high, plain, smooth=False), growth=growth)
    return space if hypothesis == plain else _infer(rows, low, high, hypothesis, smooth=True)


def _infer(rows: Rows, low: Array, high: Array, hypothesis: Hypothesis, smooth: bool) -> StateSpace:
    """Only ``smooth`` motion can show joints, derived entries, or noise on a goal."""
    size, m = rows.before.shape[1], rows.actions.shape[1]
    bounded = (np.maximum(-low, high) < 1e30) & (low < high)
    middle = np.where(bounded, low, 0.0) / 2 + np.where(bounded, high, 0.0) / 2
    reach = np.where(bounded, high, 1.0) / 2 - np.where(bounded, low, -1.0) / 2
    clock, copies = _clock(rows, low, high), _previous_actions(rows)
    copies = copies if len(copies) + (clock is not None) < size else {}  # Something must move.
    free = [i for i in range(size) if i not in copies and not (clock and i == clock.entry)]
    goals = [i for i in free if _holds_still(rows, i)]
    free = [i for i in free if i not in goals]
    pairs, ellipses = _pairs(rows, free, middle, reach)
    free = [i for i in free if i not in pairs[:, 1]]

    # Each entry's reading, in radians if it is an angle that wraps.
    offset, gain = np.zeros(size), np.ones(size)
    wrapping = pairs[:, 0].tolist()
    for i in (i for i in free if i not in wrapping):
        if turn := _turn(rows, i, (middle[i], reach[i]) if bounded[i] else None):
            offset[i], gain[i] = turn[0], np.pi / turn[1]
            wrapping.append(i)
    for i, (intercept, slope) in copies.items():
        offset[i], gain[i] = intercept, 1 / slope
    readings = np.array([rows.before, rows.after])
    circles = (readings[..., pairs] - ellipses[0]) / ellipses[1]
    readings[..., pairs[:, 0]] = np.arctan2(circles[..., 1], circles[..., 0])
    readings = (readings - offset) * gain
    if hypothesis.unseen_speeds:
        joints, dt, euler, implicit = [Joint(i, i, 1.0) for i in free], 1.0, 0, False
    else:
        candidates = free if hypothesis.second_order and smooth else []
        joints, dt, euler, implicit = find_joints(readings, rows, candidates, wrapping)

    def build(angles: list[int], others: list[int]) -> StateSpace:
        ordered = sorted(joints, key=lambda joint: (joint.position not in angles, joint.position))
        leading = [i for i in sorted(angles) if i not in [joint.position for joint in joints]]
        entries = [*leading, *(j.position for j in ordered), *(j.speed for j in ordered)]
        entries += [*others, *copies]
        mixing = _mixing(entries, gain, joints, dt)
        wraps = np.isin(entries[: len(angles)], wrapping)
        both = np.array(entries, dtype=np.int64), offset[entries], mixing, pairs, ellipses, wraps
        return StateSpace(
            size, *both, len(leading), len(joints), bool(copies), dt, np.ones(m), euler, implicit
        )

    taken = {*wrapping, *(entry for joint in joints for entry in (joint.position, joint.speed))}
    angles = [*wrapping, *(i for i in hypothesis.angles if i in free and i not in wrapping)]
    angles = [i for i in angles if i in wrapping or i in [joint.position for joint in joints]]
    others: list[int] = []
    derived: dict[int, tuple[Indices, Terms]] = {}
    for i in (i for i in free if i not in taken and i not in angles):
        space = build(angles, others)
        if not smooth:
            others.append(i)
        elif function := _kinematics(rows, space, i):
            derived[i] = space.entries[: space.moving], function
        else:
            (goals if _only_noise(rows, i) else others).append(i)
    for entries, function in derived.values():  # A position that makes waves is an angle.
        waves = function.factors[function.factors[:, KIND] == COSINE, DIRECTION].astype(int)
        angles += [
            i for i in entries[function.directions[waves].any(0)].tolist() if i not in angles
        ]
    if (hypothesis.goal_matters and not hypothesis.unseen_speeds) or not (
        joints or angles or others
    ):
        others, goals = others + goals + ([clock.entry] if clock else []), []
    space = build(angles, others)
    return replace(
        space,
        goals=np.array(sorted(goals), dtype=np.int64),
        derived=np.array([*derived], dtype=np.int64),
        kinematics=tuple(
            function._replace(
                directions=function.directions @ (entries[:, None] == space.entries[: space.moving])
            )
            for entries, function in derived.values()
        ),
        clock=clock,
        hardware=Hardware(speed_sensor="none" if hypothesis.unseen_speeds and joints else "exact"),
    )


def _mixing(entries: list[int], gain: Array, joints: list[Joint], dt: float) -> Array:
    """From readings to a state whose positions change at its speeds."""
    place, mixing = {entry: k for k, entry in enumerate(entries)}, np.diag(gain[entries])
    for joint in joints:
        mixing[place[joint.speed], place[joint.speed]] = joint.travel / dt
        if joint.parent is not None:
            mixing[place[joint.parent], place[joint.position]] = -joint.sign * gain[joint.parent]
    return mixing


def _clock(rows: Rows, low: Array, high: Array) -> Clock | None:
    """An entry that counts the steps, with a deadline if episodes end at its last reading."""
    steps = np.append(rows.step, rows.step + 1)
    seen = np.vstack([rows.before, rows.after])
    ticks, zeros = np.polyfit(steps, seen, 1)
    errors = np.quantile(np.abs(seen - zeros - ticks * steps[:, None]), 0.95, axis=0)
    # Anything smooth looks straight over a few steps.
    slack = 0.3 if steps.max() >= 30 else 1e-3
    regular = (errors < slack * np.abs(ticks)) & (np.ptp(seen, axis=0) > 0)
    for entry in np.flatnonzero(regular).tolist():
        zero, tick, last = float(zeros[entry]), float(ticks[entry]), int(steps.max())
        bound = (float((high if tick > 0 else low)[entry]) - zero) / tick
        ends = rows.step == last - 1
        # One ending may be a failure, unless the clock can show no later time.
        # A bound far beyond what episodes have reached is only a loose one.
        cut_off = len(np.unique(rows.episode)) > 1 and not rows.terminated.any()
        most = 0.5 + (last if cut_off else max(last, _LONGEST_UNSEEN))
        if last - 0.5 < bound <= most and abs(bound - round(bound)) < 0.05:
            return Clock(entry, zero, tick, round(bound))
        ended = ends.sum() > 1 and rows.terminated[ends].all()
        return Clock(entry, zero, tick, last if ended else None)
    return None


def _previous_actions(rows: Rows) -> dict[int, tuple[float, float]]:
    """If every action is shown after its step: each one's entry, with its intercept and slope."""
    copies = {}
    for action in rows.actions.T if np.ptp(rows.actions, axis=0).all() else ():
        slopes, intercepts = np.polyfit(action, rows.after, 1)
        errors = np.quantile(np.abs(rows.after - intercepts - slopes * action[:, None]), 0.9, 0)
        shares = errors / (np.abs(slopes) * action.std() + 1e-300) + (np.ptp(rows.after, 0) == 0)
        if shares[entry := int(shares.argmin())] < 0.01:
            copies[entry] = float(intercepts[entry]), float(slopes[entry])
    return copies if len(copies) == rows.actions.shape[1] else {}


def _holds_still(rows: Rows, entry: int) -> bool:
    """Whether an entry hardly ever changes, or only jumps by itself, as a series of goals does."""
    changes = rows.after[:, entry] - rows.before[:, entry]
    changed = changes != 0
    if not _RARELY <= changed.mean() <= 0.5:
        return bool(changed.mean() < _RARELY)
    # What moves does so for several steps running, or by a sensor's ticks, or when it is told to.
    lone = np.sum(changed[1:] & changed[:-1] & rows.follows) <= 0.25 * changed.sum()
    span = np.ptp(np.append(rows.before[:, entry], rows.after[:, entry]))
    large = np.median(np.abs(changes[changed])) > 0.05 * span
    unbidden = linear_residuals(rows.actions, changes[:, None]).var() > 0.5 * changes.var()
    return bool(lone and large and unbidden)


def _only_noise(rows: Rows, entry: int) -> bool:
    """Whether an entry changes within an episode only by noise."""
    changes = rows.after[:, entry] - rows.before[:, entry]
    if len(runs := rows.windows(10)) < 20:
        return False
    drift = np.abs(rows.after[runs[:, -1], entry] - rows.before[runs[:, 0], entry])
    if np.quantile(drift, 0.9) > 1.4 * np.quantile(np.abs(changes), 0.9):
        return False
    # A quick response to the actions does not drift either, but it swings about 0.
    return bool(np.sqrt(np.mean(rows.after[:, entry] ** 2)) > 5 * changes.std())


def _pairs(rows: Rows, free: list[int], middle: Array, reach: Array) -> tuple[Indices, Array]:
    """The entries that lie on the unit circle, or on the ellipse of their bounds, in pairs."""
    seen = np.vstack([rows.before, rows.after])[sample(2 * rows.size, 400)]
    varied = [i for i in free if len(np.unique(seen[:, i])) > 2]
    found = []
    for centre, radius in ((0 * middle, 1 + 0 * reach), (middle, reach)):
        squares = ((seen - centre) / radius) ** 2
        swings = np.ptp(np.quantile(squares, [0.02, 0.98], axis=0), axis=0)
        for i, j in combinations([i for i in varied if np.median(squares[:, i]) < 1.2], 2):
            error = np.quantile(np.abs(squares[:, i] + squares[:, j] - 1), 0.95)
            if error < 0.1 * min(swings[i], swings[j], 1.0):
                found.append((error, [i, j], [centre[[i, j]], radius[[i, j]]]))
    pairs: list[list[int]] = []
    ellipses = []
    for _, pair, ellipse in sorted(found, key=lambda each: each[0]):
        if not np.isin(pair, pairs).any():
            pairs.append(pair)
            ellipses.append(ellipse)
    order = np.argsort([pair[0] for pair in pairs])
    shapes = np.reshape(ellipses, (-1, 2, 2))[order].transpose(1, 0, 2)
    return np.array(pairs, dtype=np.int64).reshape(-1, 2)[order], shapes


def _turn(rows: Rows, entry: int, bounds: tuple[float, float] | None) -> tuple[float, float] | None:
    """The middle and half width of an entry that wraps by its range, as degrees do, or by 2π."""
    seen, raw = rows.after[:, entry], rows.after[:, entry] - rows.before[:, entry]
    for middle, half in (*([bounds] if bounds else []), (np.pi * (seen.min() > -0.1), np.pi)):
        short = raw - 2 * half * np.round(raw / (2 * half))
        within = np.quantile(np.abs(seen - middle), 0.99) <= 1.02 * half
        if within and not np.array_equal(raw, short) and len(np.unique(seen)) > 2:
            # Its changes must be far more regular without the jumps.
            inputs, both = np.hstack([rows.before, rows.actions]), np.column_stack([raw, short])
            with_jumps, without = np.abs(linear_residuals(inputs, both)).max(axis=0)
            if with_jumps > max(3 * without, 0.01 * half):
                return float(middle), float(half)
    return None


def _kinematics(rows: Rows, space: StateSpace, entry: int) -> Terms | None:
    """The function of the state that an entry follows, but for a constant in each episode."""
    recent = np.isin(rows.episode, np.unique(rows.episode)[-_MOST_EPISODES:])
    rows = rows.take(np.flatnonzero(recent)[sample(int(recent.sum()), _MOST_ROWS)])
    if not space.moving or rows.size < 15:
        return None
    before, _, after = (x[:, : space.moving] for x in space.transitions(rows))
    episodes = (rows.episode[:, None] == np.unique(rows.episode)).astype(float)
    dictionary, y = make_dictionary(after, space.roles[: space.moving]), rows.after[:, entry]
    changes, spare = y - rows.before[:, entry], rows.size - episodes.shape[1]
    for basis in (*(each for each in dictionary.linkages if 2 * len(each) < spare), None):
        fit = Pursuit(dictionary._replace(norms=[]), after, y, np.ones(len(y)), episodes)
        whole = fit.error
        fit.formula(min((rows.size - 10) // 5, 24)) if basis is None else fit.span(basis)
        if fit.error > 3e-3 * whole:
            continue
        if not fit.exact:  # Terms that add less than noise does would only fit this path.
            fit.prune(1.5 * fit.error + 1e-5 * whole)
        function = fit.result()
        errors = changes - (function.values(after) - function.values(before))
        close = np.quantile(np.abs(errors), 0.9) < 0.03 * changes.std() and fit.error < 1e-4 * whole
        # White noise errs as much over one step as over all.
        noisy = fit.error / len(y) < 0.7 * np.mean(errors**2)
        if fit.chosen and (fit.exact or len(fit.chosen) <= 6) and (close or noisy):
            return function
    return None
