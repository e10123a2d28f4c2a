"""Fitting the delay and the lag together with a model of motion, by variable projection.

An error of a millisecond in them becomes one of some percent in the inertias. So each is nudged
in turn, the model is fitted again, and a Gauss–Newton step is taken on the errors that remain.
"""

import copy

import numpy as np
from scipy.optimize import lsq_linear

from motorlearn.agents.dynamics.actuator import Actuator
from motorlearn.agents.dynamics.motion import MotionModel
from motorlearn.agents.dynamics.samples import Samples, binomial, command_weights, filtered
from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.arrays import Array

LEAST_SAMPLES = 30
_MOST_SAMPLES = 500
_NUDGE, _FARTHEST = 0.1, 0.25  # of a step


def refined(space: StateSpace, model: MotionModel, samples: Samples) -> Actuator:
    """A better actuator, given a ``model`` of the samples under the space's own."""
    dt, start = space.dt, np.array(space.hardware.actuator)
    samples = samples.take(slice(_MOST_SAMPLES))  # The first have the most varied commands.

    def errors(point: Array) -> Array:
        controls = command_weights(space, Actuator(*point)) @ samples.commands
        trial = copy.deepcopy(model).fit(samples.states, controls, samples.after, tune=False)
        missed = samples._replace(controls=controls).errors(trial.dynamics())
        # Feedback answers a sensor's noise, which would bias the delay. That noise is quick.
        return filtered(missed[:, model.rated(space.moving)], binomial(1))

    usual = errors(start)
    slopes = np.stack([errors(start + _NUDGE * dt * e) - usual for e in np.eye(2)], axis=2)
    # Each entry counts by its own typical error, and a large error counts less.
    weights = 1 / np.sqrt((3 * np.median(np.abs(usual), axis=0)) ** 2 + usual**2 + 1e-100)
    weights *= np.sqrt(model.precisions(samples.states, samples.after))[:, None]
    design = np.vstack([(weights[..., None] * slopes).reshape(-1, 2) / _NUDGE, np.eye(2)])
    targets = np.append(-weights * usual, [0, 0])
    step = lsq_linear(design, targets, (np.maximum(-start / dt, -_FARTHEST), _FARTHEST)).x
    return Actuator(*np.maximum(start + dt * step, 0).tolist())
