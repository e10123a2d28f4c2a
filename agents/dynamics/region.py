"""Sparse rewards: telling the steps that were paid, and the region of states that they share."""

import numpy as np

from motorlearn.agents.dynamics import dictionary as role
from motorlearn.agents.dynamics.rows import linear_residuals, spread
from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.agents.dynamics.terms import SQUARE, WRAPPED, Terms, padded
from motorlearn.agents.planning.cost import whole_turns
from motorlearn.arrays import Array, Mask

_LEAST_UNPAID = 8  # steps
_PRECISE = 0.5  # of the rows within a region, the share that must have been paid
_PLACES = (role.WRAPPING, role.POSITION, role.OTHER, role.DERIVED)
_GAP = 3.0  # between two levels of reward, over the range within one


def split_levels(rewards: Array, controls: Array) -> tuple[Mask, Mask, float] | None:
    """If the rewards lie on separate levels: the steps on the lowest and highest, and the jump."""
    if len(rewards) < 10 or not np.ptp(rewards):
        return None
    # What the controls alone cost would blur the levels.
    inputs, lower = np.hstack([controls, controls**2]), rewards <= np.quantile(rewards, 0.6)
    for values in (rewards, linear_residuals(inputs, rewards[:, None], lower.astype(float))[:, 0]):
        ordered, count = np.sort(values), np.arange(1, len(values))
        gaps, below = np.diff(ordered), ordered[:-1] - ordered[0]
        clear = (gaps > _GAP * below) & (gaps > 0.2 * np.ptp(values))
        if values is rewards:  # It may also be graded, where it is paid at all.
            clear |= (below == 0) & (gaps > 0) & (count >= 0.3 * len(values))
        if not (clear := clear & (count >= _LEAST_UNPAID)).any():
            continue
        unpaid = values <= ordered[clear.argmax()]
        paid = ~unpaid & (values >= ordered[-1] - 0.3 * np.ptp(values))
        # The levels must be more than the controls explain.
        either = unpaid | paid
        left = linear_residuals(inputs[either], np.column_stack([rewards, paid])[either])
        jump = float(left[:, 0] @ left[:, 1] / (left[:, 1] @ left[:, 1] + 1e-9))
        if jump > 0.5 * (rewards[paid].mean() - rewards[unpaid].mean()) > 1e-6 * np.ptp(rewards):
            return unpaid, paid, jump
    return None


def find_region(Z: Array, space: StateSpace, paid: Mask, unpaid: Mask) -> Terms:
    """A bowl about the paid rows of the variables ``Z``, in the likeliest coordinates that fit.

    The way to a goal comes first, since it also holds for the next goal; then the positions; then
    the speeds too.
    """
    if region := goal_region(Z, space, paid, unpaid):
        return region
    roles, unit = space.roles, np.eye(Z.shape[1])
    best, region = -1.0, Terms.constant(len(unit), 0.0)
    for group in (
        np.isin(roles, _PLACES),
        np.isin(roles, (*_PLACES, role.SPEED)),
        roles != role.PREVIOUS,
    ):
        precision, found = _bowl(Z, unit[group], space.angles, paid, unpaid, about_zero=False)
        if precision > 1.5 * best:
            best, region = precision, found
        if best > _PRECISE:
            break
    return region


def goal_region(Z: Array, space: StateSpace, paid: Mask, unpaid: Mask) -> Terms | None:
    """A bowl about the goal, if the paid rows are those that lie near it."""
    roles, unit = space.roles, np.eye(Z.shape[1])
    places = np.flatnonzero(np.isin(roles, _PLACES))
    goals = np.flatnonzero((roles == role.GOAL) & Z.any(axis=0))
    # A goal's entries come in the same order as those that they are for.
    groups = [
        np.array([unit[i] - unit[i + shift] for i in places if i + shift in goals])
        for shift in np.unique(goals - places[:, None])
    ]
    bowls = [
        _bowl(Z, directions, space.angles, paid, unpaid, about_zero=True)
        for directions in (*groups, unit[roles == role.DERIVED])
    ]
    precision, region = max(bowls, key=lambda each: each[0] + 0.01 * len(each[1].factors))
    return region if precision > _PRECISE else None


def bowl(directions: Array, turning: Mask, centres: Array, weights: Array) -> Terms:
    """Σ weight·(direction·z − centre)², the short way round where it is ``turning``."""
    kinds = np.where(turning, WRAPPED, SQUARE)
    factors = np.column_stack([np.arange(len(kinds)), kinds, centres, np.ones(len(kinds))])
    return Terms(directions, factors, padded([(f,) for f in range(len(kinds))]), weights).compact()


def offsets(values: Array, centres: Array, turning: Mask) -> Array:
    """``values`` − ``centres``, the short way round in the columns that are ``turning``."""
    return values - centres - whole_turns(values - centres, turning)


def middle(values: Array, turning: Mask) -> Array:
    """Each column's mean, on the circle where it is ``turning``."""
    means: Array = np.where(turning, np.angle(np.exp(1j * values).mean(axis=0)), values.mean(0))
    return means


def _bowl(
    Z: Array, directions: Array, angles: int, paid: Mask, unpaid: Mask, about_zero: bool
) -> tuple[float, Terms]:
    """The bowl that just holds the paid rows, and their share of all the rows within it."""
    T, turning = Z @ directions.T, np.count_nonzero(directions[:, :angles], axis=1) > 0
    centres = np.zeros(len(directions))
    if not about_zero:
        centres = middle(T[paid], turning)
        centres += np.quantile(offsets(T[paid], centres, turning), [0.02, 0.98], axis=0).mean(
            axis=0
        )
    gaps = np.abs(offsets(T, centres, turning))
    sizes = np.sqrt(np.mean(gaps[unpaid] ** 2, axis=0)) + 1e-9 * spread(T)
    widths = np.quantile(gaps[paid], 0.98, axis=0, method="higher")
    # A coordinate counts as far as the paid rows are narrower in it than the others.
    weights = np.maximum(1 / np.maximum(widths, 0.1 * sizes) ** 2 - 1 / sizes**2, 0)
    weights *= np.ptp(T, axis=0) > 0
    if about_zero and len(weights):  # Most pairings of an entry with a goal mean nothing.
        weights *= widths / sizes <= max(0.5, 1.5 * (widths / sizes).min())
    if not weights.any():
        return 0.0, Terms.constant(Z.shape[1], 0.0)
    depths = gaps**2 @ weights
    edge = np.quantile(depths[paid], 0.98, method="higher")
    precision = paid.sum() / (paid.sum() + np.sum(depths[unpaid] <= edge))
    return float(precision), bowl(directions, turning, centres, weights / max(edge, 0.3))
