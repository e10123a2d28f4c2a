"""Choosing among hypotheses about the motion, by held-out error."""

from dataclasses import dataclass

import numpy as np

from motorlearn.agents.dynamics.rigid_algebra import MAX_JOINTS
from motorlearn.agents.dynamics.rows import Rows, spread
from motorlearn.agents.dynamics.samples import Samples
from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.agents.learner.inference import Hypothesis
from motorlearn.agents.learner.motion_fit import Motion, MotionFitter
from motorlearn.agents.models.features import sample
from motorlearn.arrays import Array, Data, Indices

_FITTED, _SCORED = 160, 200  # rows, at most, for each rival
_ENOUGH = 50  # rows, for any question but which positions are angles
_POOR = 0.03  # a relative error of one step, at which the joints themselves are in doubt
_GOOD = 3e-3  # a relative error of one step, at which a model needs no more freedom


def choose(fitter: MotionFitter, rows: Rows, hypothesis: Hypothesis) -> Hypothesis:
    """The hypothesis that best predicts the last of these rows from the others.

    A change that adds freedom has to do clearly better, and one that takes it away no worse.
    """
    space = fitter.calibrated(rows, hypothesis).space
    moved = space.entries[: space.moving]
    if not space.moving:
        return hypothesis
    changes = (rows.after - rows.before)[:, moved]
    # Any model predicts a system at rest.
    activity = np.abs(changes / spread(changes)).mean(axis=1)
    active = np.flatnonzero((activity >= 0.2 * activity.mean()) & fitter.current(rows))
    unsure = [] if fitter.told else _never_wrapped(space)
    if len(active) < (12 if unsure else _ENOUGH):
        return hypothesis
    older, newer = np.split(active, [2 * len(active) // 3])
    seen, unseen = older[sample(len(older), _FITTED)], newer[sample(len(newer), _SCORED)]
    contest = _Contest(fitter, rows, seen, unseen, moved, spread(changes[active]))
    best, least = contest.angles(hypothesis, unsure)
    if len(active) >= _ENOUGH:
        best = contest.options(best, least, space)
    return best


@dataclass(frozen=True)
class _Contest:
    """Rivals are fitted to the rows ``seen``, and scored on the ``unseen`` rows' moved entries."""

    fitter: MotionFitter
    rows: Rows
    seen: Indices
    unseen: Indices
    moved: Indices
    units: Array

    def angles(self, best: Hypothesis, unsure: list[int]) -> tuple[Hypothesis, float]:
        """The best choice of which ``unsure`` positions are angles, and its error."""
        least, rigid = self.error(best), self.fitter.name == "lagrangian"
        flips = [unsure] * (len(unsure) > 1 and not rigid) + [[i] for i in unsure[:MAX_JOINTS]]
        for entries in flips:
            if rigid and least < _GOOD and len(unsure) > 3:  # Each fit of a long chain is slow.
                break
            angles = {*best.angles} ^ {*entries} if len(entries) == 1 else {*entries}
            rival = best._replace(angles=tuple(sorted(angles)))
            plainer = len(angles) < len(best.angles)
            if rigid and least < _GOOD and not plainer:  # A long lever could mimic any slider.
                continue
            share = 0.7 if rigid else 1.1 if plainer else 0.5
            needed = max(share * least, plainer * _GOOD / 10)
            if rival != best and (found := self.error(rival)) < needed:
                best, least = rival, found
        return best, least

    def options(self, best: Hypothesis, least: float, space: StateSpace) -> Hypothesis:
        """The same for the hypothesis's other parts, each in turn."""
        fitter, inferred = self.fitter, not self.fitter.told
        goals = self.rows.before[self.seen][:, space.goals]
        varied = len(space.goals) and len(np.unique(goals, axis=0)) > 2
        in_question = {
            "nonlinear": fitter.name == "hyperbf" and fitter.regressor is None,
            "unseen_speeds": inferred and (best.unseen_speeds or not space.joints),
            "second_order": inferred
            and not best.unseen_speeds
            and fitter.name != "lagrangian"
            and (space.joints or not best.second_order),
            "goal_matters": inferred and (varied or space.clock or best.goal_matters),
        }
        for name in filter(in_question.get, in_question):
            plain = getattr(best, name) == getattr(Hypothesis(), name)
            if least > (_POOR if name in ("second_order", "unseen_speeds") else _GOOD) or not plain:
                changed: Data = {name: not getattr(best, name)}
                rival = best._replace(**changed)
                if (found := self.error(rival)) < (0.5 if plain else 1.2) * least:
                    best, least = rival, found
        return best

    @np.errstate(all="ignore")
    def error(self, rival: Hypothesis) -> float:
        """The geometric mean of its relative errors, one step ahead."""
        rows, space = self.rows, self.fitter.calibrated(self.rows, rival).space
        samples = Samples.of(space, rows)
        seen, unseen = (samples.take(np.isin(samples.rows, x)) for x in (self.seen, self.unseen))
        if not (seen.size > 2 and unseen.size):
            return np.inf
        motion = self.fitter.fit(rows, space, rival, None, True, seen)
        errors = observed_errors(motion, rows, unseen)[:, self.moved] / self.units
        sizes = np.nan_to_num(np.sqrt(np.mean(errors**2, axis=1)), nan=1e3)
        return float(np.exp(np.mean(np.log(sizes.clip(1e-7, 1e3)))))


def observed_errors(motion: Motion, rows: Rows, samples: Samples) -> Array:
    """The errors of one step from these samples of the rows, in each entry of the observation."""
    space, scored = motion.space, rows.take(samples.rows)

    def shown(states: Array) -> Array:
        states = np.pad(states, ((0, 0), (0, len(space.entries) - space.moving)))
        return space.observations(states, space.context(scored.before), scored.step + 1)

    truth = scored.after if space.hardware.senses_speeds else shown(samples.after)
    errors = shown(samples.after + samples.errors(motion.mechanism())) - truth
    # With no speeds, a sample ends halfway to the next reading.
    return 2 * errors if space.hardware.speed_sensor == "none" else errors


def _never_wrapped(space: StateSpace) -> list[int]:
    """The entries of the joints' positions that have not been seen to be angles."""
    wraps = np.pad(space.wraps, (0, space.positions.stop - space.angles))[space.positions]
    entries: list[int] = space.entries[space.positions][~wraps].tolist()
    return entries
