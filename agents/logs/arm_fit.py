"""The most probable arm near a guess, by Levenberg–Marquardt on the errors of its torques.

The loss is minus the log posterior, with each joint's noise σ profiled out:
Σ n·log σ + ½·|(values − means) / deviations|². A real arm's errors last for many rows, so n counts
independent errors, and not rows.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from motorlearn.agents.logs.arm import Arm
from motorlearn.agents.logs.arm_parameters import Blocks, Structure
from motorlearn.agents.logs.arm_prior import Prior, rms
from motorlearn.agents.logs.linearised import Linearised
from motorlearn.agents.logs.samples import Samples
from motorlearn.arrays import Array

LEAST_NOISE = 1e-4  # of a joint's torque
SETTLED = 3e-4  # A step that gains less log probability than this for each error is the last.


class Candidate(NamedTuple):
    """An arm on its way down. ``occam`` is what its freedom costs in log evidence."""

    structure: Structure
    prior: Prior
    values: Blocks
    loss: float = np.inf
    occam: float = 0.0
    damping: float = 1.0
    settled: bool = False

    @property
    def arm(self) -> Arm:
        return self.structure.arm(self.values)

    @property
    def cost(self) -> float:
        """Minus the log evidence, by Laplace's approximation."""
        return self.loss + self.occam

    def changed(self, prior: Prior | None = None, **values: Array) -> "Candidate":
        return Candidate(self.structure, prior or self.prior, self.values | values)

    def scores(self) -> Array:
        """How many deviations each free number is from its mean."""
        means, deviations = self.prior
        return np.concatenate(
            [((self.values[k] - means[k]) / size).ravel() for k, size in deviations.items()]
        )

    def moved(self, step: Array) -> "Candidate":
        """After this step in ``scores``."""
        values, start = dict(self.values), 0
        for name, size in self.prior.deviations.items():
            values[name] = values[name] + size * step[start : start + size.size].reshape(size.shape)
            start += size.size
        return self._replace(values=values)

    def errors(self, samples: Samples) -> Array:
        return samples.torques - self.structure.torques(self.values, samples)

    def design(self, samples: Samples) -> Array:
        """The torques' derivatives by ``scores``, (rows, joints, numbers)."""
        deviations = self.prior.deviations
        slopes = self.structure.slopes(self.values, samples, list(deviations))
        slopes *= np.concatenate([size.ravel() for size in deviations.values()])
        return slopes


class TorqueFit:
    """The probability of arms, given samples.

    Args:
        weights: The trust in each torque, (rows, joints).
        independent: How many independent errors each joint has.
    """

    def __init__(self, samples: Samples, weights: Array, independent: Array) -> None:
        self.samples, self.independent = samples, independent
        self._shares = weights / weights.sum(axis=0)
        self._floor = (LEAST_NOISE * rms(samples.torques)) ** 2

    def descend(self, candidate: Candidate, iterations: int) -> Candidate:
        """The candidate after at most this many steps."""
        loss, errors = self._evaluate(candidate)
        damping, occam, settled = candidate.damping, candidate.occam, False
        for _ in range(iterations if np.isfinite(loss) else 0):
            scale = self.whitener(errors)
            design = (candidate.design(self.samples) * scale[..., None]).reshape(errors.size, -1)
            curvature, eye = design.T @ design, np.eye(design.shape[1])
            downhill = design.T @ (scale * errors).ravel() - candidate.scores()
            before = loss
            for _ in range(8):
                _, step, failed = lapack.dposv(curvature + (1 + 30 * damping) * eye, downhill)
                trial = candidate.moved(step)
                trial_loss, trial_errors = self._evaluate(trial)
                if not failed and trial_loss < loss:
                    candidate, loss, errors, damping = trial, trial_loss, trial_errors, damping / 4
                    break
                damping = max(4 * damping, 0.01)
            occam = np.log(np.abs(lapack.dpotrf(curvature + eye)[0].diagonal())).sum()
            if settled := bool(before - loss < SETTLED * self.independent.sum()):
                break
        return candidate._replace(loss=loss, occam=occam, damping=damping, settled=settled)

    def linearised(self, candidate: Candidate) -> Linearised:
        errors = candidate.errors(self.samples)
        scale = self.whitener(errors)[..., None]
        design, by_torque = scale * candidate.design(self.samples), scale * np.eye(errors.shape[1])
        return Linearised(scale[..., 0] * errors, design, by_torque, candidate.scores())

    def whitener(self, errors: Array) -> Array:
        """What gives the errors unit variance, and counts them as so many independent ones."""
        scale: Array = np.sqrt(self._shares * self.independent / self._variances(errors))
        return scale

    def _variances(self, errors: Array) -> Array:
        variances: Array = (self._shares * errors * errors).sum(axis=0) + self._floor
        return variances

    def _evaluate(self, candidate: Candidate) -> tuple[float, Array]:
        errors, scores = candidate.errors(self.samples), candidate.scores()
        loss = (self.independent @ np.log(self._variances(errors)) + scores @ scores) / 2
        return (float(loss) if np.isfinite(loss) else np.inf), errors
