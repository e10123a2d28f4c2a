"""A small network of Gaussians for each joint, to take up what rigid links and friction leave.

Its units come in families, each with its own metric and its own prior variance: of position, for a
cable or a sensor's ripple; of speed, for Stribeck's curve; of both, for tight spots in a gear; and
of a reversal, where friction keeps its old sign until the joint has moved a little. Away from the
logs every unit fades, and leaves the rigid model.
"""

import numpy as np

from motorlearn.agents.logs.arm_fit import Candidate, TorqueFit
from motorlearn.agents.logs.arm_kernels import OWNER
from motorlearn.agents.logs.arm_prior import rms
from motorlearn.agents.logs.linearised import Linearised, inverse_precision
from motorlearn.agents.logs.samples import Samples
from motorlearn.arrays import Array, Indices

_SPEEDS = np.array([0.06, 0.15, 0.35, 0.8, 1.6])  # as shares of a joint's RMS speed


def with_network(arm: Candidate, fit: TorqueFit) -> Candidate:
    """The arm with the families that the errors give evidence of, as yet with no weight."""
    samples = fit.samples
    units, families = _lay_out_units(samples)
    owners = units[:, OWNER].astype(int)
    sizes = rms(arm.errors(samples))[owners]
    sizes *= _relevance(fit.linearised(_with_units(arm, units, sizes)), families)
    return _with_units(arm, units[sizes > 0], sizes[sizes > 0])


def _with_units(arm: Candidate, units: Array, sizes: Array) -> Candidate:
    weights = np.zeros(len(units))
    prior = arm.prior.about(weights=weights).freeing(weights=sizes)
    return Candidate(arm.structure._replace(units=units), prior, arm.values | {"weights": weights})


def _relevance(fit: Linearised, families: Indices) -> Array:
    """The factor on each unit's prior deviation, by MacKay's rule. Units come last in ``fit``."""
    gram, moments = fit.flat.T @ fit.flat, fit.flat.T @ fit.errors.ravel()
    factors, own = np.ones(len(gram)), slice(-len(families), None)
    for _ in range(8):
        covariance = inverse_precision(gram * np.outer(factors, factors))
        mean = factors * (covariance @ (factors * moments - fit.scores))
        determined = np.bincount(families, 1 - covariance.diagonal()[own])
        variances = np.bincount(families, mean[own] ** 2) / np.maximum(determined, 1e-9)
        factors[own] = np.sqrt(np.minimum(variances, 4) * (determined > 0.5))[families]
    return factors[own]


def _lay_out_units(samples: Samples) -> tuple[Array, Indices]:
    """The units, as ``arm_kernels`` reads them, and the family of each."""
    families = []
    for joint in range(samples.motion.shape[2]):
        angles = samples.motion[0, :, joint]
        speed, acceleration = rms(samples.motion[1:])[:, joint]
        fine, coarse = (np.linspace(angles.min(), angles.max(), count) for count in (8, 4))
        speeds = speed * np.append(-_SPEEDS, _SPEEDS)
        spots, directions = np.repeat(coarse, 2), np.tile([-speed, speed], len(coarse))
        sharpness = 1 / (np.ptp(angles) + 1e-12)
        for family in (
            (fine, 0, 7 * sharpness, 0, 0),
            (0, speeds, 0, 2 / np.abs(speeds), 0),
            (spots, directions, 3 * sharpness, 1.5 / speed, 0),
            (0, 0, 0, 1 / (speed * _SPEEDS[:3]), 4 / acceleration),
        ):
            families.append(np.column_stack(np.broadcast_arrays(joint, 0.0, *family)))
    return np.vstack(families), np.repeat(np.arange(len(families)), [len(x) for x in families])
