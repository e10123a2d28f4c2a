"""Fitting motion under a hypothesis, and choosing among hypotheses by held-out error."""

import copy
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from motorlearn.agents.dynamics.catalogue import make_rate_model
from motorlearn.agents.dynamics.gated import Inputs
from motorlearn.agents.dynamics.motion import MotionModel, RateModel
from motorlearn.agents.dynamics.outliers import clipped, outlying, state_bounds, suspects
from motorlearn.agents.dynamics.rigid_algebra import MAX_JOINTS
from motorlearn.agents.dynamics.rows import Rows, spread
from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.agents.dynamics.stops import suspected_stops
from motorlearn.agents.learner.inference import Hypothesis, infer_space
from motorlearn.agents.models.features import sample
from motorlearn.agents.models.plugged import PluggedRegressor
from motorlearn.agents.models.regressor import Regressor
from motorlearn.agents.planning.dynamics import KernelDynamics, encode
from motorlearn.arrays import Array, Data, Indices, Mask

_CONTEST_ROWS = 160  # that each rival is fitted to
_CHAIN_ROWS = 200  # by which a chain's joints must have been made out
_POOR = 0.03  # a relative error of one step, at which the joints themselves are in doubt
_GOOD = 3e-3  # a relative error of one step, at which a model needs no more freedom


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

    def dynamics(self) -> KernelDynamics:
        return self.model.dynamics(self.space.carries, self.bounds)

    def errors(self, rows: Rows) -> Array:
        """The errors of one step from each of these rows, in the moving entries of the state."""
        states, controls, after = self.space.transitions(rows)
        errors = self.dynamics().simulate(states, controls[:, None])[:, 1] - after
        return np.nan_to_num(errors[:, : self.space.moving], nan=1e9).clip(-1e9, 1e9)


@dataclass(frozen=True, eq=False)
class MotionFitter:
    """All that is known of the motion beforehand.

    Attributes:
        name: The agent's, which says what kind of model it has unless there is a ``regressor``.
        low, high: The bounds of the flat observation.
        told: The space that a description gives, in which ``driven`` are the driven joints.
    """

    name: str
    regressor: str | Regressor | None
    low: Array
    high: Array
    told: StateSpace | None = None
    driven: tuple[int, ...] | None = None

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

    def space(self, rows: Rows, hypothesis: Hypothesis) -> StateSpace:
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
            regressor = Patchwork(degree=2 if space.angles + sum(inputs) <= 8 else 1)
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
    ) -> Motion:
        """Fit the rows that smooth dynamics can explain, starting from an ``earlier`` fit."""
        states, controls, after = space.transitions(rows)
        states, after = states[:, : space.moving], after[:, : space.moving]
        bounds = state_bounds(space, rows, self.low, self.high)
        on_bound = clipped(states, controls, after, bounds)
        stops = suspected_stops(space, states, controls, after, ~on_bound)
        names, model = np.column_stack([rows.episode, rows.step]), self.unfitted(space, hypothesis)
        odd = suspects(np.hstack([encode(states, space.angles), controls]), after - states)
        if earlier and earlier.space.same(space) and earlier.space.angles == space.angles:
            # A copy is fitted, so that Ctrl-C leaves a whole model to save or to go on with.
            model = copy.deepcopy(earlier.model)
            # A full fit hears every row again, or else the first to come would always prevail.
            odd = odd if tune else among(names, earlier.aside["outlier"])
            model.form = space.form
        rated, precisions = model.rated(space.moving), model.precisions(states, after)

        def touching() -> Mask:
            return reduce(np.logical_or, (stop.touched for stop in stops), np.zeros_like(odd))

        for _ in range(2):
            kept = ~(on_bound | touching() | odd)
            model.fit(states[kept], controls[kept], after[kept], tune=tune)
            motion = Motion(space, model, bounds, no_stops(bounds), {})
            errors, smooth, odd = motion.errors(rows), ~(on_bound | touching()), np.zeros_like(odd)
            odd[smooth] = outlying(
                errors[smooth][:, rated], (after - states)[smooth][:, rated], precisions[smooth]
            )
            # A large error proves nothing where the model knows that it is unsure.
            unsure, asked = np.zeros_like(errors), odd | touching()
            if asked.any():
                unsure[asked] = model.uncertainty(states[asked], controls[asked])
            odd &= (np.abs(errors) > 5 * unsure)[:, rated].any(axis=1)
            places = [
                stop.place(*(x[:, stop.entry + space.joints] for x in (errors, unsure)))
                for stop in stops
            ]
            for stop, place in zip(stops, places, strict=True):
                if place is not None:
                    motion.stops[stop.side, stop.entry] = place
            stops = [stop for stop, place in zip(stops, places, strict=True) if place is not None]
            if np.array_equal(kept, ~(on_bound | touching() | odd)):
                break
        reasons = {"bound": on_bound, "end stop": touching(), "outlier": odd}
        return motion._replace(aside={reason: names[mask] for reason, mask in reasons.items()})

    def choose(self, rows: Rows, hypothesis: Hypothesis) -> Hypothesis:
        """The hypothesis that best predicts the last of these rows from the others.

        A change that adds freedom has to do clearly better, and one that takes it away no worse.
        """
        space = self.space(rows, hypothesis)
        moved = space.entries[: space.moving]
        # Any model predicts a system at rest.
        changes = (rows.after - rows.before)[:, moved]
        activity = np.abs(changes / spread(changes)).mean(axis=1)
        whole, rows = rows, rows.take(activity >= 0.2 * activity.mean())
        if rows.size < 12:
            return hypothesis
        cut = 2 * rows.size // 3
        seen, unseen = (
            rows.take(sample(cut, _CONTEST_ROWS)),
            rows.take(cut + sample(rows.size - cut, 200)),
        )

        def error(rival: Hypothesis) -> float:
            motion = self.fit(seen, self.space(whole, rival), rival, None, tune=True)
            states, controls, _ = motion.space.transitions(unseen)
            with np.errstate(all="ignore"):
                after = motion.dynamics().simulate(states, controls[:, None])[:, 1]
                shown = motion.space.observations(
                    after, motion.space.context(unseen.before), unseen.step + 1
                )
                errors = (shown - unseen.after)[:, moved] / spread(
                    (rows.after - rows.before)[:, moved]
                )
                sizes = np.nan_to_num(np.sqrt(np.mean(errors**2, axis=1)), nan=1e3)
            return float(np.exp(np.mean(np.log(sizes.clip(1e-7, 1e3)))))

        lone = [] if self.told else space.entries[space.positions][~_wrapping(space)].tolist()
        if not space.moving or not (lone or rows.size >= 50):
            return hypothesis
        least = error(hypothesis)
        rigid = self.name == "lagrangian"
        flips = [lone] * (len(lone) > 1 and not rigid) + [[entry] for entry in lone[:MAX_JOINTS]]
        for entries in flips:
            if rigid and least < _GOOD and len(lone) > 3:  # Each fit of a long chain is slow.
                break
            angles = {*hypothesis.angles} ^ {*entries} if len(entries) == 1 else {*entries}
            rival = hypothesis._replace(angles=tuple(sorted(angles)))
            plain = len(angles) < len(hypothesis.angles)
            needed = 0.7 if rigid else 1.1 if plain else 0.5
            if rival != hypothesis and (found := error(rival)) < max(
                needed * least, plain * _GOOD / 10
            ):
                hypothesis, least = rival, found
        gated = self.name == "hyperbf" and self.regressor is None
        varied = len(space.goals) and len(np.unique(seen.before[:, space.goals], axis=0)) > 2
        options = {
            "nonlinear": gated,
            "second_order": not self.told
            and not rigid
            and (space.joints or not hypothesis.second_order),
            "goal_matters": not self.told and (varied or space.clock or hypothesis.goal_matters),
        }
        for name in (name for name, open_ in options.items() if open_ and rows.size >= 50):
            plain = getattr(hypothesis, name) == getattr(Hypothesis(), name)
            if least > (_POOR if name == "second_order" else _GOOD) or not plain:
                changed: Data = {name: not getattr(hypothesis, name)}
                rival = hypothesis._replace(**changed)
                if (found := error(rival)) < (0.5 if plain else 1.2) * least:
                    hypothesis, least = rival, found
        return hypothesis


def is_chain(space: StateSpace) -> bool:
    return 0 < space.joints <= MAX_JOINTS and space.moving == 2 * space.joints


def no_stops(like: Array) -> Array:
    return np.tile([[-np.inf], [np.inf]], like.shape[-1])


def among(names: Indices, some: Indices) -> Mask:
    """Which rows of (episode, step) are among ``some``."""
    return np.isin(names @ [2**32, 1], some @ [2**32, 1])


def _wrapping(space: StateSpace) -> Mask:
    """For each joint, whether it has been seen to be an angle."""
    return np.pad(space.wraps, (0, space.positions.stop - space.angles))[space.positions]
