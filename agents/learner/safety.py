"""Acting no more boldly than the model has earned, and keeping each action within the limits."""

from dataclasses import dataclass, replace

import numpy as np

from motorlearn.agents.learner.limits import Envelope
from motorlearn.agents.learner.planning import Planning
from motorlearn.agents.learner.trial import Trial
from motorlearn.agents.planning.cost import Limits, Sum
from motorlearn.agents.planning.ilqr import ILQR
from motorlearn.agents.planning.problem import Plan, Problem
from motorlearn.agents.planning.sampling import Sampling
from motorlearn.arrays import Array
from motorlearn.objective import Steps

LEAST_TRUST = 0.03  # where it starts, if there are limits
UNEXPLAINED_TRUST = 0.08  # the most, while the controls' effect is yet to be made out
TOLERATED = 0.015  # of a limit's room, that the model may miss it by in a step
_PATIENCE = 25  # steps, for which that may last
LOOK_AHEAD = 15  # steps
_WIDENING, _NARROWING = 1.06, 0.85  # of the trust, in a step
_FIRMNESS = 1e4  # of the limits, beside a whole range's change of control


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
        errors[space.positions] += LOOK_AHEAD / 3 * space.dt * errors[space.speeds]
        both = np.array([state, state - np.pad(errors, (0, len(state) - len(errors)))])
        context = space.context(trial.observations[-1])
        readings = envelope.readings(both, context, np.zeros(2, dtype=np.int64))
        failed = (np.abs(readings[0] - readings[1]) > TOLERATED * envelope.room).any()
        factor = _NARROWING if failed else _WIDENING
    else:  # Any model errs in its first steps, so the trust falls only if it keeps doing so.
        change = (state - space.states(trial.observations[-2]))[space.speeds]
        change *= space.hardware.speed_sensor != "none"
        usual = 0.5 * np.linalg.norm(change) + 0.05 * np.linalg.norm(belief.scale[space.speeds])
        factor = 1 / _WIDENING if np.linalg.norm(errors[space.speeds]) > usual else _WIDENING**2
    return min(max(trust * factor, LEAST_TRUST), 1.0)


def capped_trust(trust: float, unexplained: float, rows: int) -> float:
    """A model that has yet to see what the controls do may have even their signs wrong."""
    return min(trust, UNEXPLAINED_TRUST) if rows < _PATIENCE and unexplained > 0.2 else trust


def boldness(trust: float) -> float:
    """The share of the usual noise that practice adds."""
    return min(trust / UNEXPLAINED_TRUST, 1.0)


def gentle(problem: Problem, idle: Array, trust: float) -> Problem:
    """The problem whose controls stay as near to ``idle`` as the trust allows."""
    if trust >= 1:
        return problem
    share = min(2 * trust, 1.0)
    lower, upper = (idle + share * (bound - idle) for bound in (problem.lower, problem.upper))
    return replace(problem, lower=lower, upper=upper)


@dataclass(frozen=True, eq=False)
class SafetyFilter:
    """Changes a control as little as it can, so that the next steps stay within the limits.

    This is a predictive safety filter (Wabersich and Zeilinger), over a short horizon. It may use
    the controls' whole range, however little the plan is trusted with.
    """

    envelope: Envelope
    choices: Array | None = None

    @np.errstate(all="ignore")
    def control(
        self, whole: Problem, allowed: Problem, control: Array, plan: Plan, trust: float
    ) -> Array:
        """``control`` is about to be taken, and ``plan`` then followed within what is ``allowed``."""
        envelope = self.envelope.narrowed(0.5, 0.15 + 0.85 * trust, _FIRMNESS)
        plan = plan.resized(LOOK_AHEAD - 1)
        second = whole.dynamics.simulate(whole.start, control[None, None])[0, 1]
        later = replace(allowed, start=second).run(plan)
        states, controls = np.vstack([whole.start, later[0]]), np.vstack([control, later[1]])
        if not envelope.values(whole.steps(states, controls)).sum() > 0:
            return control
        problem = replace(whole, cost=Sum((envelope, _Departure(controls, whole))))
        if self.choices is not None:
            rng = np.random.default_rng(whole.first_step)
            return np.array(
                Sampling(self.choices, 36).evolve(problem, controls[None], 3, rng)[0][0]
            )
        wanted = Plan(states, controls, np.concatenate([plan.gains[:1], plan.gains]), np.nan)
        guess = min((wanted, 0 * controls), key=lambda each: problem.total(*problem.run(each)))
        return np.array(ILQR().solve(problem, guess, 5).controls[0])


@dataclass(frozen=True, eq=False)
class _Departure:
    """The squared change from some controls, in which the first counts most."""

    controls: Array
    problem: Problem

    def values(self, steps: Steps) -> Array:
        changes, weights = self._changes(steps)
        return weights * self._size(steps).values(changes)

    def expand(self, steps: Steps) -> tuple[Array, Array]:
        changes, weights = self._changes(steps)
        gradients, hessians = self._size(steps).expand(changes)
        return weights[:, None] * gradients, weights[:, None, None] * hessians

    def _changes(self, steps: Steps) -> tuple[Steps, Array]:
        ahead = steps.step - self.problem.first_step
        changes = steps._replace(control=steps.control - self.controls[ahead])
        return changes, np.where(ahead == 0, 1.0, 0.3)

    def _size(self, steps: Steps) -> Limits:
        weights = np.append(1 / self.problem.upper**2, np.zeros(steps.state.shape[1]))
        return Limits(0 * weights, 0 * weights, weights)
