"""All that the agent believes about its environment, fitted to the transitions that it has kept."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from motorlearn.agents.dynamics.outliers import glitches, state_bounds
from motorlearn.agents.dynamics.reward import RewardModel, endings, fit_reward, reward_variables
from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.agents.dynamics.termination import TerminationModel
from motorlearn.agents.learner.contest import choose
from motorlearn.agents.learner.estimator import Noise, StateEstimator
from motorlearn.agents.learner.inference import Hypothesis
from motorlearn.agents.learner.limits import learned_stops
from motorlearn.agents.learner.motion_fit import Motion, MotionFitter, among, no_stops
from motorlearn.agents.models.features import sample
from motorlearn.agents.planning.dynamics import Dynamics
from motorlearn.arrays import Array, Data

FIRST_CONTEST = 20  # rows. Hypotheses are compared again each time that the steps have tripled.
_LANDMARKS = 8  # of each kind


@dataclass(frozen=True, eq=False)
class Belief:
    """Dynamics, reward and termination, on the states of ``space``.

    Attributes:
        dynamics: Of whole states, under commands.
        mechanism: Of the moving entries, under the controls that the motors deliver.
        motion: None if the dynamics are given.
        noise: None if observations need no filter.
        unexplained: See ``Calibration``.
        scale: The spread of each entry of the state.
        landmarks: Some states that have been seen, the best paid among them.
        starts: The states that the latest episodes began in.
        reward: None if the objective is described.
        trips: The least and greatest moving entries of a described arm that do not trip a stop.
        one_step: Whether every step has terminated its episode.
        contested: The number of steps when hypotheses were last compared.
    """

    space: StateSpace
    dynamics: Dynamics
    mechanism: Dynamics
    scale: Array
    landmarks: Array
    starts: Array
    motion: Motion | None = None
    hypothesis: Hypothesis = Hypothesis()  # noqa: RUF009
    reward: RewardModel | None = None
    termination: TerminationModel | None = None
    one_step: bool = False
    contested: int = 0
    noise: Noise | None = None
    unexplained: float = 0.0
    trips: Array | None = None

    @cached_property
    def estimator(self) -> StateEstimator:
        return StateEstimator(self.space, self.mechanism, self.noise, self.scale)

    @cached_property
    def stops(self) -> Array:
        """Where each entry of the state meets an end stop, (2, entries)."""
        stops = no_stops(self.scale)
        if self.motion:
            stops[:, : self.space.moving] = self.motion.stops
        return stops

    @classmethod
    def of_motion(
        cls,
        fitter: MotionFitter,
        rows: Rows,
        starts: Array,
        steps: int,
        earlier: "Belief | None",
        tune: bool,
    ) -> Self:
        """Fit the structure and the dynamics to these rows, the last of ``steps`` in all.

        ``starts`` are some first observations. Without ``tune``, the fit is a cheap update.
        """
        hypothesis, contested = (
            (earlier.hypothesis, earlier.contested) if earlier else (fitter.first_hypothesis, 0)
        )
        names, faulty = rows.names, glitches(rows, fitter.low, fitter.high)
        # Once its neighbour is thinned out, a glitch is hard to see.
        if earlier and earlier.motion:
            faulty |= among(names, earlier.motion.aside["glitch"])
        rows = rows.take(~faulty if (~faulty).sum() >= 2 else slice(None))
        if steps >= max(3 * contested, FIRST_CONTEST):
            hypothesis, contested = choose(fitter, rows, hypothesis), steps
        warm = earlier.motion if earlier and earlier.hypothesis == hypothesis else None
        if warm and not tune:
            space, unexplained = warm.space, 0.0
        else:
            space, unexplained, _ = fitter.calibrated(
                rows, hypothesis, warm and warm.space.hardware
            )
        motion = fitter.fit(rows, space, hypothesis, warm, tune)
        if tune:
            motion = fitter.with_better_actuator(motion, rows, hypothesis)
        motion.aside["glitch"] = names[faulty]
        reward = earlier.reward if earlier and _same_variables(earlier.space, space) else None
        return replace(
            cls.around(motion, rows.take(fitter.current(rows)), starts),
            hypothesis=hypothesis,
            reward=reward,
            contested=contested,
            unexplained=unexplained,
        )

    @classmethod
    def around(cls, motion: Motion, rows: Rows, starts: Array) -> Self:
        """The belief in this motion, with what the rows show of its states."""
        space, states = motion.space, motion.space.transitions(rows)[2]
        best = np.argsort(np.nan_to_num(rows.rewards, nan=-np.inf))[-4 * _LANDMARKS :: 4]
        landmarks = states[np.append(best, sample(rows.size, _LANDMARKS))]
        starts = space.states(starts if len(starts) else rows.before[:1])
        scale, one_step = state_scale(space, states), bool(rows.terminated.all())
        both = motion.dynamics(scale), motion.mechanism()
        # A model's errors in one leap and the next are unrelated, so they would pass for noise.
        noise = None if space.leaps else Noise.of(space, rows, both[1], scale)
        return cls(space, *both, scale, landmarks, starts, motion, one_step=one_step, noise=noise)

    def with_outcomes(self, rows: Rows, learns_reward: bool, learns_smooth: bool) -> Self:
        """The same, with the reward and the terminations fitted to these rows."""
        space = self.space
        if self.motion:
            rows = rows.take(~among(rows.names, self.motion.aside["glitch"]))
        known, reward, termination = rows.take(np.isfinite(rows.rewards)), None, None
        if learns_reward and known.size:
            reward = fit_reward(space, known, self.reward, learns_smooth)
        early, last = endings(space, rows)
        trips = learned_stops(space, rows, early) if early.any() and not learns_reward else None
        if early.any() and trips is None:
            Z, first = reward_variables(space, rows.take(~last))[1], self.starts
            context = space.context(rows.before).mean(axis=0)
            home = space.variables(
                first,
                np.zeros((len(first), len(space.limits))),
                first,
                context,
                np.zeros(len(first), int),
            )
            termination = TerminationModel.fit(Z, space, early[~last], home)
        return replace(self, reward=reward, termination=termination, trips=trips)

    def to_data(self) -> Data:
        assert self.motion is not None
        return {
            "space": self.space.to_data(),
            "scale": self.scale,
            "landmarks": self.landmarks,
            "starts": self.starts,
            "motion": self.motion.model.to_data(),
            "bounds": self.motion.bounds,
            "stops": self.motion.stops,
            "aside": self.motion.aside,
            "hypothesis": self.hypothesis._asdict(),
            "reward": self.reward and self.reward.to_data(),
            "termination": self.termination and self.termination.to_data(),
            "one_step": self.one_step,
            "contested": self.contested,
            "noise": self.noise and self.noise._asdict(),
            "unexplained": self.unexplained,
            "trips": self.trips,
        }

    @classmethod
    def from_data(cls, data: Data, fitter: MotionFitter, rows: Rows, starts: Array) -> Self:
        if "space" not in data:  # A described arm needs only its fitted motion.
            assert fitter.told is not None
            model = fitter.unfitted(fitter.told, Hypothesis())
            model.restore(data["motion"])
            bounds = state_bounds(fitter.told, rows, fitter.low, fitter.high)
            aside = {reason: np.empty((0, 2), dtype=np.int64) for reason in ("glitch", "outlier")}
            return cls.around(
                Motion(fitter.told, model, fitter.clips(bounds), no_stops(bounds), aside),
                rows,
                starts,
            )
        space, hypothesis = StateSpace.from_data(data["space"]), Hypothesis(**data["hypothesis"])
        model = fitter.unfitted(space, hypothesis)
        model.restore(data["motion"])
        motion = Motion(space, model, data["bounds"], data["stops"], data["aside"])
        return cls(
            space,
            motion.dynamics(data["scale"]),
            motion.mechanism(),
            data["scale"],
            data["landmarks"],
            data["starts"],
            motion,
            hypothesis,
            data["reward"] and RewardModel.from_data(data["reward"]),
            data["termination"] and TerminationModel.from_data(data["termination"]),
            data["one_step"],
            data["contested"],
            data["noise"] and Noise(**data["noise"]),
            data["unexplained"],
            data["trips"],
        )


def state_scale(space: StateSpace, states: Array) -> Array:
    """The spread of each entry. An angle's is a radian, whatever has been seen of it."""
    scale = np.maximum(states.std(axis=0), np.ptp(states, axis=0) / 4)  # It may mostly keep still.
    scale[: space.angles], scale[space.moving :] = 1.0, np.tile(space.limits, len(space.drive) - 1)
    scale = np.where(scale > 1e-9 * np.abs(states).max(axis=0), scale, 1.0)
    # In a step that turns a joint by less than this, nothing much happens.
    scale[space.speeds] = np.maximum(scale[space.speeds], 0.05 * scale[space.positions] / space.dt)
    return scale


def _same_variables(first: StateSpace, second: StateSpace) -> bool:
    return first.same(second) and np.array_equal(first.roles, second.roles)
