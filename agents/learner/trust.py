"""How far the model is trusted: a number from near 0 to 1, which sets how boldly the agent acts.

plans may use      min(2·trust, 1) of the controls' range
the system may use 0.15 + 0.85·trust of the way from its start to each limit
"""

from dataclasses import replace

import numpy as np

from motorlearn.agents.learner.planning import Planning
from motorlearn.agents.learner.trial import Trial
from motorlearn.agents.planning.problem import Problem
from motorlearn.arrays import Array

LEAST_TRUST = 0.03  # where it starts, if there are limits
UNEXPLAINED_TRUST = 0.08  # the most, while the controls' effect is yet to be made out
TOLERATED = 0.015  # of a limit's room, that the model may miss it by in a step
_PATIENCE = 25  # steps, for which that may last
_SLIGHT = 0.004  # rad a step, for an error in a speed that does not count with no limits
# The trust's factor for a step that is predicted, and for one that is not, with and without limits.
_WIDENING, _NARROWING, _DOUBTING = 1.06, 0.85, 0.9


def earned_trust(trust: float, trial: Trial, planning: Planning, described: bool) -> float:
    """The trust after the trial's latest step.

    Larger actions make larger errors, so under a poor model the trust settles where they are small.
    """
    if not (planning.guarded or described):  # With contact, say, even a useful model errs often.
        return trust
    belief, space = planning.belief, planning.space
    state, _, correction, _ = trial.estimate(belief.estimator)
    if correction is None:
        return trust
    errors = np.sign(correction) * np.maximum(np.abs(correction) - 3 * belief.estimator.jitter, 0)
    if envelope := planning.guarded:
        context = space.context(trial.observations[-1])
        failed = envelope.effect(state[None], errors[None], context) > TOLERATED
        factor = _NARROWING if failed else _WIDENING
    else:  # Any model errs in its first steps, so the trust falls only if it keeps doing so.
        change = (state - space.states(trial.observations[-2]))[space.speeds]
        change *= space.hardware.speed_sensor != "none"
        usual = 0.5 * np.linalg.norm(change) + _SLIGHT / space.dt
        factor = _DOUBTING if np.linalg.norm(errors[space.speeds]) > usual else _WIDENING
    return min(max(trust * factor, LEAST_TRUST), 1.0)


def capped_trust(trust: float, unexplained: float, rows: int) -> float:
    """A model that has yet to see what the controls do may have even their signs wrong."""
    return min(trust, UNEXPLAINED_TRUST) if rows < _PATIENCE and unexplained > 0.2 else trust


def boldness(trust: float) -> float:
    """The share of the usual noise that practice adds."""
    return min(trust / UNEXPLAINED_TRUST, 1.0)


def reach(trust: float) -> float:
    """The share of the way to each limit that the system may go."""
    return 0.15 + 0.85 * trust


def gentle(problem: Problem, idle: Array, trust: float) -> Problem:
    """The problem whose controls stay as near to ``idle`` as the trust allows."""
    if (share := 2 * trust) >= 1:
        return problem
    lower, upper = (idle + share * (bound - idle) for bound in (problem.lower, problem.upper))
    return replace(problem, lower=lower, upper=upper)
