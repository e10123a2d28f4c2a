"""Fitting motion under a hypothesis, to the steps that smooth dynamics can explain."""

import copy
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from motorlearn.agents.dynamics.calibration import Calibration, calibrate, with_actuator
from motorlearn.agents.dynamics.catalogue import make_rate_model
from motorlearn.agents.dynamics.gated import Inputs
from motorlearn.agents.dynamics.hardware import Hardware
from motorlearn.agents.dynamics.motion import LONG_NOISY_STEP, LONG_STEP, MotionModel, RateModel
from motorlearn.agents.dynamics.outliers import clipped, outlying, state_bounds, suspects
from motorlearn.agents.dynamics.refinement import LEAST_SAMPLES, refined
from motorlearn.agents.dynamics.rigid_algebra import MAX_JOINTS
from motorlearn.agents.dynamics.rigid_body import RigidBody
from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.dynamics.samples import Samples
from motorlearn.agents.dynamics.separate import SeparateHyperBF
from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.agents.dynamics.stops import Stop, suspected_stops
from motorlearn.agents.learner.inference import Hypothesis, infer_space
from motorlearn.agents.learner.leaps import leap_precisions
from motorlearn.agents.models.plugged import PluggedRegressor
from motorlearn.agents.models.regressor import Regressor
from motorlearn.agents.planning.dynamics import KernelDynamics, encode
from motorlearn.arrays import Array, Indices, Mask

SLIP = 0.12  # of the speeds' scale, over which plans take dry friction to change sign
_CHAIN_ROWS = 200  # by which a chain's joints must have been made out


class Motion(NamedTuple):
    """A fitted model of motion.

    Attributes:
        bounds: The values to which each moving entry is clipped, (2, entries).
        stops: Those at which it meets an end stop.
        aside: The episode and step of each row that it was not fitted to, by the reason.
    """

    space: StateSpace
    model: MotionModel
    bounds: Array
    stops: Array
    aside: dict[str, Indices]

    def dynamics(self, scale: Array | None = None) -> KernelDynamics:
        """Of whole states, under commands. With the states' ``scale``, they are for planning."""
        model, space = self.model, self.space
        if scale is not None and isinstance(model.regressor, RigidBody) and not space.deadline:
            # Sharp dry friction looks like heavy damping at rest. A regulator that counts on that
            # damping loses it as soon as a joint slips, and a balance then falls.
            slip = SLIP * float(scale[space.speeds][: space.angles].mean()) if space.angles else 0.0
            model = MotionModel(model.regressor.softened(slip), model.form)
        return model.dynamics(self.bounds, space.drive)

    def mechanism(self) -> KernelDynamics:
        """Of the moving entries, under the controls that the motors deliver."""
        return self.model.dynamics(self.bounds)

    def errors(self, rows: Rows) -> Array:
        """Those of one step, for each of the samples that these rows make."""
        return Samples.of(self.space, rows).errors(self.mechanism())


@dataclass(frozen=True, eq=False)
class MotionFitter:
    """All that is known of the motion beforehand.

    Attributes:
        name: The agent's, which says what kind of model it has unless there is a ``regressor``.
        low, high: The bounds of the flat observation.
        told: The space that a description gives, in which ``driven`` are the driven joints.
        discrete: Whether the actions are.
        since: The episode and step at which the machine last changed, if it has.
    """

    name: str
    regressor: str | Regressor | None
    low: Array
    high: Array
    told: StateSpace | None = None
    driven: tuple[int, ...] | None = None
    discrete: bool = False
    since: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if self.regressor is not None:
            if self.name == "lagrangian":
                raise ValueError(
                    "lagrangian's model is a rigid body, so it takes no regressor: use hyperbf."
                )
            PluggedRegressor(self.regressor)  # It refuses one of the wrong form.

    @property
    def first_hypothesis(self) -> Hypothesis:
        """Most of a chain's joints are revolute. To a network, an angle is the greater claim."""
        return Hypothesis(
            tuple(range(len(self.low))) * (self.name == "lagrangian" and not self.told)
        )

    def current(self, rows: Rows) -> Mask:
        """Which rows are of the machine as it now is."""
        episode, step = self.since or (-np.inf, 0)
        current: Mask = (rows.episode > episode) | ((rows.episode == episode) & (rows.step >= step))
        return current

    def calibrated(
        self, rows: Rows, hypothesis: Hypothesis, earlier: Hardware | None = None
    ) -> Calibration:
        """The space that these rows show, with its hardware."""
        space = self._space(rows, hypothesis)
        # A mixture of choices is nothing that the system has been given, and leaps show no lag.
        if self.discrete or space.leaps:
            return Calibration(space, np.nan)
        return calibrate(space, rows.take(self.current(rows)), earlier)

    def _space(self, rows: Rows, hypothesis: Hypothesis) -> StateSpace:
        space = self.told or infer_space(rows, self.low, self.high, hypothesis)
        if self.name == "lagrangian" and rows.size >= _CHAIN_ROWS and not is_chain(space):
            unpaired = np.delete(
                space.entries[: space.moving], np.s_[space.leading : space.speeds.stop]
            )
            raise ValueError(
                f"lagrangian needs a chain of 1 to {MAX_JOINTS} joints, each with a position and a "
                f"speed. It has found {space.joints}, and entries {unpaired.tolist()} that are "
                "neither: use hyperbf."
            )
        return space

    def unfitted(self, space: StateSpace, hypothesis: Hypothesis) -> MotionModel:
        sliders, others = space.positions.stop - space.angles, space.moving - space.speeds.stop
        inputs = Inputs(space.angles, sliders, space.joints, others, len(space.limits))
        regressor: RateModel
        if self.regressor is not None:
            regressor = PluggedRegressor(self.regressor)
        elif self.name == "lwr":
            from motorlearn.agents.models.patches import Patchwork  # Its scikit-learn loads slowly.

            # Quadratic models learn in half the trials, but their terms grow as the inputs squared.
            degree = 2 if space.angles + sum(inputs) <= 8 else 1
            # The odd leaps are no faults: they are the few that show what else it can do.
            regressor = Patchwork(degree, robust=not space.leaps)
        elif space.leaps:
            regressor = SeparateHyperBF(inputs, space.moving, hypothesis.nonlinear)
        else:  # Until a chain's joints have been made out, the network stands in.
            name = self.name if is_chain(space) else "hyperbf"
            regressor = make_rate_model(name, inputs, self.driven, hypothesis.nonlinear)
        return MotionModel(regressor, space.form)

    def fit(
        self,
        rows: Rows,
        space: StateSpace,
        hypothesis: Hypothesis,
        earlier: Motion | None,
        tune: bool,
        samples: Samples | None = None,
    ) -> Motion:
        """Fit the rows, or just these ``samples`` of them, starting from an ``earlier`` fit."""
        samples = Samples.of(space, rows) if samples is None else samples
        current = self.current(rows)
        samples = samples.take(current[samples.rows])
        if samples.size < 2:  # No run of steps is long enough, so single ones must do.
            samples = Samples.plain(space, rows)
        states, controls, after = samples.states, samples.controls, samples.after
        names = rows.names[samples.rows]
        bounds = state_bounds(space, rows, self.low, self.high)
        on_bound = clipped(states, controls, after, bounds)
        stops = suspected_stops(space, states, controls, after, ~on_bound)
        odd = suspects(np.hstack([encode(states, space.angles), controls]), after - states)
        model = self.unfitted(space, hypothesis)
        if earlier and earlier.space.reads_alike(space) and earlier.space.angles == space.angles:
            # A copy is fitted, so that Ctrl-C leaves a whole model to save or to go on with.
            model = copy.deepcopy(earlier.model)
            # A full fit hears every row again, or else the first to come would always prevail.
            odd = odd if tune else among(names, earlier.aside["outlier"])
            model.form = space.form
        model.long_step = LONG_STEP if space.hardware.senses_speeds else LONG_NOISY_STEP

        weights = np.ones(samples.size)
        if space.leaps:
            weights = leap_precisions(samples, rows.terminated[samples.rows])

        for _ in range(2):
            smooth = ~(on_bound | _touching(stops, samples))
            kept = smooth & ~odd
            model.fit(states[kept], controls[kept], after[kept], weights[kept], tune)
            motion = Motion(space, model, self.clips(bounds), no_stops(bounds), {})
            odd, stops = _unexplained(motion, samples, smooth, stops)
            if np.array_equal(kept, ~(on_bound | _touching(stops, samples) | odd)):
                break
        reasons = {"bound": on_bound, "end stop": _touching(stops, samples), "outlier": odd}
        aside = {reason: names[mask] for reason, mask in reasons.items()}
        return motion._replace(aside=aside | {"before a change": rows.names[~current]})

    def with_better_actuator(self, motion: Motion, rows: Rows, hypothesis: Hypothesis) -> Motion:
        """The same fit with its delay and lag refined, if it has any."""
        if not motion.space.hardware.held:
            return motion
        samples = Samples.of(motion.space, rows)
        aside = among(rows.names[samples.rows], np.concatenate([*motion.aside.values()]))
        if np.sum(~aside) < LEAST_SAMPLES:
            return motion
        actuator = refined(motion.space, motion.model, samples.take(~aside))
        space = with_actuator(motion.space, actuator, motion.space.hardware.held)
        return self.fit(rows, space, hypothesis, motion, tune=False)

    def clips(self, bounds: Array) -> Array:
        """Where predictions are clipped, given the states' bounds.

        No real arm is braked by its bounds. So a described one's model runs on past them, and is
        clipped further out only to keep a wild plan finite.
        """
        return bounds + np.abs(bounds) * [[-1], [1]] if self.told else bounds


def _touching(stops: list[Stop], samples: Samples) -> Mask:
    return reduce(np.logical_or, (stop.touched for stop in stops), np.zeros(samples.size, bool))


def _unexplained(
    motion: Motion, samples: Samples, smooth: Mask, stops: list[Stop]
) -> tuple[Mask, list[Stop]]:
    """The outliers among the ``smooth`` samples, and the stops that the errors bear out.

    The places of those stops are written into ``motion``.
    """
    model, space, errors = motion.model, motion.space, samples.errors(motion.mechanism())
    rated, precisions = model.rated(space.moving), model.precisions(samples.states, samples.after)
    changes, odd = samples.after - samples.states, np.zeros(samples.size, bool)
    odd[smooth] = outlying(errors[smooth][:, rated], changes[smooth][:, rated], precisions[smooth])
    # A large error proves nothing where the model knows that it is unsure.
    unsure, asked = np.zeros_like(errors), odd | _touching(stops, samples)
    if asked.any():
        unsure[asked] = model.uncertainty(samples.states[asked], samples.controls[asked])
    odd &= (np.abs(errors) > 5 * unsure)[:, rated].any(axis=1)
    real = []
    for stop in stops:
        speed = stop.entry + space.joints
        if (place := stop.place(errors[:, speed], unsure[:, speed])) is not None:
            motion.stops[stop.side, stop.entry] = place
            real.append(stop)
    return odd, real


def is_chain(space: StateSpace) -> bool:
    return 0 < space.joints <= MAX_JOINTS and space.moving == 2 * space.joints


def no_stops(like: Array) -> Array:
    return np.tile([[-np.inf], [np.inf]], like.shape[-1])


def among(names: Indices, some: Indices) -> Mask:
    """Which rows of (episode, step) are among ``some``."""
    return np.isin(names @ [2**32, 1], some @ [2**32, 1])
