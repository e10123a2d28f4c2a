"""Noticing that the machine has changed, as it does with a new payload."""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.dynamics.samples import Samples, filtered
from motorlearn.agents.learner.belief import Belief
from motorlearn.agents.learner.motion_fit import MotionFitter, among
from motorlearn.agents.models.features import sample
from motorlearn.agents.planning.dynamics import encode
from motorlearn.arrays import Array, Mask

_KNOWN = 30  # steps that a model must rest on, before others can contradict it
_WITNESSES = 10  # steps that must then agree on a verdict
_SUSPECT = 20  # steps
_AVERAGED = 5  # steps, which cancels a sensor's noise but not a change of the physics
_MATTERS = 0.05  # of a typical step's change
_FAMILIAR = 0.25  # of the entries' spreads, from the nearest fitted state
_MOST = 300  # samples of either kind that are looked at


def last_change(
    belief: Belief, rows: Rows, fitter: MotionFitter, unfitted: int
) -> tuple[int, int] | None:
    """The episode and step at which the machine last changed, given ``unfitted`` new rows."""
    samples = Samples.of(belief.space, rows)
    current, fresh = fitter.current(rows)[samples.rows], samples.rows >= rows.size - unfitted
    assert belief.motion is not None
    # The first steps after a change may have been set aside as outliers.
    odd = among(rows.names[samples.rows], belief.motion.aside["outlier"])
    fresh |= np.logical_and.accumulate((fresh | odd)[::-1])[::-1]
    fitted = samples.take(current & ~fresh & ~odd)
    if (first := _first_changed(belief, fitted, samples.take(fresh))) is not None:
        # A push may have bent the model, so one that has not seen the steps just before decides.
        cut = min(first, rows.size - unfitted) - _SUSPECT
        older, latest = (
            fitted.take(fitted.rows < cut),
            samples.take(current & (samples.rows >= cut)),
        )
        if older.size >= _KNOWN:
            motion = fitter.fit(rows, belief.space, belief.hypothesis, belief.motion, True, older)
            unbent = replace(belief, motion=motion, mechanism=motion.mechanism())
            first = _first_changed(unbent, older, latest)
    if first is not None:
        # Averaging blurs the moment, and most changes are made between episodes.
        near = np.arange(max(first - _AVERAGED, 0), min(first + _AVERAGED + 1, rows.size))
        first = min(near[rows.step[near] == 0], default=first)
        return int(rows.episode[first]), int(rows.step[first])
    return None if _still_holds(belief, fitted, samples.take(~current)) else fitter.since


def _first_changed(belief: Belief, fitted: Samples, latest: Samples) -> int | None:
    """The row from which the ``latest`` samples contradict a model where it was sure, if any."""
    latest = latest.take(slice(-_MOST, None))
    if fitted.size < _KNOWN or latest.size < _WITNESSES:
        return None
    wrong, right = _verdicts(belief, fitted, latest, lenient=True)
    # One step that it predicts well outweighs several that it does not, as after a push.
    support = np.cumsum((1.0 * wrong - 3.0 * right)[::-1])[::-1]
    first = int(support.argmax())
    first += int(wrong[first:].argmax())
    return int(latest.rows[first]) if support.max() >= _WITNESSES else None


def _still_holds(belief: Belief, fitted: Samples, older: Samples) -> bool:
    """Whether a model fitted since a supposed change explains the ``older`` samples after all."""
    if fitted.size < _KNOWN or older.size < _WITNESSES:
        return False
    wrong, right = _verdicts(belief, fitted, older.take(slice(-_MOST, None)), lenient=False)
    return bool(right.sum() >= 2 * _WITNESSES + 10 * wrong.sum())


def _verdicts(belief: Belief, fitted: Samples, others: Samples, lenient: bool) -> tuple[Mask, Mask]:
    """Of the ``others`` near fitted states, those that it clearly misses and those that it meets.

    If ``lenient``, an error no larger than those on the fitted samples counts as met.
    """
    motion, space = belief.motion, belief.space
    assert motion is not None
    rated = motion.model.rated(space.moving)
    fitted = fitted.take(slice(-10 * _MOST, None))
    units = np.sqrt(np.mean((fitted.after - fitted.states)[:, rated] ** 2, axis=0)) + 1e-100

    def sizes(errors: Array) -> Array:
        averages = filtered(errors[:, rated] / units, np.ones(_AVERAGED) / _AVERAGED)
        largest: Array = np.abs(averages).max(axis=1, initial=0)
        return largest

    each = others.errors(belief.mechanism)
    # An average would spread one large error over its neighbours.
    errors = np.minimum(sizes(each), 3 * np.abs(each[:, rated] / units).max(axis=1, initial=0))
    usual = np.quantile(sizes(fitted.errors(belief.mechanism)), 0.9)
    unsure = sizes(motion.model.uncertainty(others.states, others.controls))
    gains = np.append(np.ones(space.angles), 1 / belief.scale[: space.moving])
    known, seen = (
        encode(states, space.angles) * gains
        for states in (fitted.states[sample(fitted.size, _MOST)], others.states)
    )
    familiar = cdist(seen, known).min(axis=1) < _FAMILIAR * np.sqrt(space.moving)
    wrong = errors > np.maximum(4 * (usual + unsure), _MATTERS)
    right = errors < max(1.5 * usual * lenient, _MATTERS / 2)
    return familiar & wrong, familiar & right
