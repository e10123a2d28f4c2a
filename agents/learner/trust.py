"""How far the model is trusted: a number from near 0 to 1, which sets how boldly the agent acts.

Plans may use min(2·trust, 1) of the controls' range, and the system may go 0.15 + 0.85·trust of the
way from its start to each limit. Larger actions make larger errors, so under a poor model the trust
settles where they are small.
"""

from dataclasses import replace

import numpy as np

from motorlearn.agents.learner.estimator import Estimate
from motorlearn.agents.learner.limits import room_of
from motorlearn.agents.learner.planning import Planning
from motorlearn.agents.planning.problem import Problem
from motorlearn.arrays import Array

FIRST_TRUST = 0.004  # if there are limits; and the least that it falls to
UNEXPLAINED_TRUST = 0.08  # the most, while the controls' effect is yet to be made out
_PATIENCE = 25  # steps, for which that may last
TOLERATED = 0.015  # of a limit's room, that the model may miss it by in a step
_SLIGHT = 0.004  # rad a step, for an error in a speed that does not count with no limits
# The trust's factor for a step that is predicted, and for one that is not, with and without limits.
_WIDENING, _NARROWING, _DOUBTING = 1.06, 0.85, 0.9
_OPENING = 1.6  # the same for a step that does little, before there is a model


def first_trust(limits: Array | None) -> float:
    return 1.0 if limits is None else FIRST_TRUST


def opening_trust(trust: float, observations: list[Array], limits: Array) -> float:
    """The trust after the last of these observations, with no model to predict it."""
    limited = np.isfinite(limits).any(axis=0)
    room = room_of(limits[:, limited], observations[0][limited])
    if (np.abs(observations[-1] - observations[-2])[limited] > 2 * TOLERATED * room).any():
        return trust
    return min(trust * _OPENING, UNEXPLAINED_TRUST)


def earned_trust(
    trust: float,
    planning: Planning,
    estimate: Estimate,
    observation: Array,
    before: Array | None = None,
) -> float:
    """The trust after the step to this observation. With no limits it needs the one ``before``."""
    space, state, correction = planning.space, estimate.state, estimate.correction
    if correction is None:
        return trust
    noise = 3 * planning.belief.estimator.jitter
    errors = np.sign(correction) * np.maximum(np.abs(correction) - noise, 0)
    if envelope := planning.guarded:
        failed = envelope.effect(state[None], errors[None], space.context(observation)) > TOLERATED
        factor = _NARROWING if failed else _WIDENING
    else:  # Any model errs in its first steps, so the trust falls only if it keeps doing so.
        assert before is not None
        change = (state - space.states(before))[space.speeds] * space.observed[space.speeds]
        usual = 0.5 * np.linalg.norm(change) + _SLIGHT / space.dt
        factor = _DOUBTING if np.linalg.norm(errors[space.speeds]) > usual else _WIDENING
    return min(max(trust * factor, FIRST_TRUST), 1.0)


def capped_trust(trust: float, unexplained: float, rows: int) -> float:
    """A model that has yet to see what the controls do may have even their signs wrong."""
    return min(trust, UNEXPLAINED_TRUST) if rows < _PATIENCE and unexplained > 0.2 else trust


def boldness(trust: float) -> float:
    """The share of the usual noise that practice adds."""
    return min(trust / UNEXPLAINED_TRUST, 1.0)


def reach(trust: float) -> float:
    """The share of the way to each limit that the system may go."""
    return 0.15 + 0.85 * trust


def gentle(planning: Planning, problem: Problem, trust: float) -> Problem:
    """The problem whose controls stay as near to the idle ones as the trust allows."""
    if (share := 2 * trust) >= 1 or planning.choices is not None:
        return problem
    idle = planning.space.idle(planning.belief.starts[-1])
    lower, upper = (idle + share * (bound - idle) for bound in (problem.lower, problem.upper))
    return replace(problem, lower=lower, upper=upper)
