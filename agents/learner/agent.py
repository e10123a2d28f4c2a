"""Learning optimal control (thesis 4.2): act with noise, fit a model, plan on it, and repeat."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from motorlearn.agents.dynamics.actuator import HISTORY
from motorlearn.agents.dynamics.reward import fit_reward, misfit
from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.learner.belief import Belief
from motorlearn.agents.learner.change import last_change
from motorlearn.agents.learner.earlier_data import earlier_parameters, earlier_rows
from motorlearn.agents.learner.motion_fit import MotionFitter
from motorlearn.agents.learner.practice import PractisingAgent
from motorlearn.agents.learner.schedule import GROWTH, Work
from motorlearn.agents.learner.settings import LearnerSettings
from motorlearn.agents.learner.trust import (
    capped_trust,
    earned_trust,
    first_trust,
    opening_trust,
)
from motorlearn.agents.stepwise import Transition
from motorlearn.agents.world import Env, World
from motorlearn.arrays import Data
from motorlearn.kernel import one_thread

if TYPE_CHECKING:
    from motorlearn.agents.learner.diagnosis import Diagnosis

UNSURE = 0.1  # the uncertainty above which it refits within a trial


class Learner(PractisingAgent):
    """Learns what it is not told, with the model of motion that its name stands for."""

    Settings = LearnerSettings

    def __init__(self, name: str, world: World, settings: Any, seed: int, env: Env | None) -> None:
        super().__init__(name, world, dataclasses.replace(settings, model=None), seed, env)
        driven = self.task.driven if self.task else None
        discrete = self.actions.choices is not None
        self._fitter = MotionFitter(
            name, settings.regressor, self.low, self.high, None, driven, discrete
        )
        self.trust = first_trust(self.limits)
        self._earlier = None if settings.model is None else earlier_rows(settings.model, self)
        self._take_earlier_data(earlier_parameters(settings.model, self))

    @classmethod
    def for_settings(cls, settings: Any) -> type["Learner"]:
        from motorlearn.agents.learner.contact_agent import ContactLearner

        if not settings.realtime:
            return ContactLearner
        from motorlearn.agents.learner.realtime import RealtimeLearner

        return RealtimeLearner

    @property
    def fitter(self) -> MotionFitter:
        return dataclasses.replace(self._fitter, told=self.described)

    @property
    def model(self) -> Belief | None:
        """What it has found: its ``belief``."""
        return self.belief

    def diagnose(self) -> "Diagnosis":
        from motorlearn.agents.learner.diagnosis import diagnose

        with one_thread():
            return diagnose(self)

    def _take_earlier_data(self, parameters: Data | None = None) -> None:
        if self._earlier is not None:
            self.experience.prepend(self._earlier)
            self.experience.thin()
        fresh = self.belief is None or self._earlier is not None
        if parameters:  # A fitted model has seen far more than the steps that it keeps.
            with one_thread():
                self.belief = Belief.from_data(parameters, self.fitter, self.rows, self.starts)
                self._refit(tune=True, motion=False)
        elif fresh and len(self.experience) >= self.settings.warm_up:
            with one_thread():
                for _ in range(2):  # As in practice, each fit starts from the one before.
                    self._refit(tune=True)

    def _observe(self, transition: Transition) -> None:
        super()._observe(transition)
        self._learn_from(transition)

    def _learn_from(self, transition: Transition) -> None:
        self._schedule.count_step()
        if self.belief is None:
            if self.limits is not None:
                self.trust = opening_trust(self.trust, self._trial.observations, self.limits)
        elif self.task or self.planning.guarded:  # With contact, even a useful model errs often.
            estimate = self._trial.estimate(self.belief.estimator)
            before, after = self._trial.observations[-2:]
            self.trust = earned_trust(self.trust, self.planning, estimate, after, before)
        self._work(self._due(transition.terminated or transition.truncated))

    def _due(self, over: bool) -> Work:
        """What there is to do after a step, which ends the trial if that is ``over``."""
        schedule, count = self._schedule, len(self.experience)
        if count < self.settings.warm_up:
            return Work()
        grown = self.belief is None or schedule.has_grown(count)
        if self.belief and schedule.unchecked and (grown or over or schedule.checks):
            latest = self._labelled(self.rows.take(slice(-schedule.unchecked - HISTORY, None)))
            schedule.check(self.belief, latest, learns_smooth=not self.given)
        unsure = self.uncertainty > UNSURE or schedule.surprised
        if over:
            fit = self.belief is None or schedule.worth_a_fit(count)
            return Work(thin=True, motion=fit, tune=grown or unsure, review=True)
        within = self.settings.within_trials
        motion, full = within and grown and unsure, (1 + GROWTH) * self.experience.capacity
        return Work(motion or count >= full, motion, within and schedule.reward_is_due(count))

    def _work(self, work: Work) -> None:
        surprised = self._schedule.surprised
        if work.thin:
            self._thin()
        if work.motion or work.reward:
            self._refit(work.tune, work.motion)
        if work.review:
            self._review()
        elif work.motion or work.reward:
            self._revise(self._now(), surprised)

    def _refit(self, tune: bool, motion: bool = True) -> None:
        belief = self.belief
        if not self._check_given(self.rows):
            belief = belief and dataclasses.replace(belief, reward=None)
        rows = self.labelled_rows
        if motion or belief is None:
            tune |= self._notice_change(rows)
            steps = max(self.num_timesteps, rows.size)
            belief = Belief.of_motion(self.fitter, rows, self.starts, steps, belief, tune)
        if not (self.task or self.given) and self._earlier_rewards_mislead(belief):
            self.experience.forget_earlier_rewards()
            belief, rows = dataclasses.replace(belief, reward=None), self.rows
        self._use_belief(belief.with_outcomes(rows, not self.task, not self.given))
        if self.task or self.limits is not None:
            self.trust = capped_trust(self.trust, belief.unexplained, rows.size)
        self._schedule.count_fit(motion, tune)
        self._explorer = self._exploring()

    def _notice_change(self, rows: Rows) -> bool:
        """Fit only to the rows since the machine last changed. Say whether those are now others."""
        if self.belief is None:
            return False
        since = last_change(self.belief, rows, self._fitter, self._schedule.unfitted)
        if since == self._fitter.since:
            return False
        self._fitter = dataclasses.replace(self._fitter, since=since)
        self.best, self._fruitless, self.uncertainty = None, 0, 1.0
        self._schedule.first_step = self.num_timesteps
        return True

    def _earlier_rewards_mislead(self, belief: Belief) -> bool:
        """Whether earlier data were paid for another task, as its own first steps would show."""
        rows = self.rows.take(np.isfinite(self.rows.rewards))
        own = rows.take(rows.episode >= 0)
        if own.size == rows.size or not 10 <= own.size <= 500:
            return False
        together, alone = (
            misfit(fit_reward(belief.space, x, None), belief.space, own) for x in (rows, own)
        )
        return together > 5 * alone + 0.05 * float(own.rewards.std())

    def to_data(self) -> Data:
        data = super().to_data()
        model = self.belief and self.belief.to_data()
        caution = {
            "trust": self.trust,
            "limits": self.settings.limits,
            "changed": self._fitter.since,
        }
        return data | caution | {"model": model}

    def restore(self, data: Data) -> None:
        self.belief = None
        super().restore(data)
        # Trust that was earned under other limits says nothing of these.
        self.trust = (
            data["trust"] if data["limits"] == self.settings.limits else first_trust(self.limits)
        )
        self._fitter = dataclasses.replace(self._fitter, since=data["changed"])
        cache = data.get("cache") or {}
        if model := data["model"]:
            with one_thread():
                self._use_belief(
                    Belief.from_data(model, self.fitter, self.rows, self.starts), cache.get("rows")
                )
        self._take_earlier_data()
        self._prepare_feedback(cache)
        self._explorer = self.belief and self._exploring()
