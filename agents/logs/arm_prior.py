"""What is believed of an arm before it is fitted. Every scale comes from its logs."""

from typing import NamedTuple

import numpy as np

from motorlearn.agents.logs.arm import GRAVITY
from motorlearn.agents.logs.arm_parameters import UPPER, Blocks, Structure, roots_of
from motorlearn.agents.logs.geometry import Geometry
from motorlearn.agents.logs.samples import Samples
from motorlearn.arrays import Array

# An arm with links of this many metres holds up about this many N·m. Torque grows as length⁴.
USUAL_LENGTH, USUAL_TORQUE = 0.3, 20.0
ROTOR_SPREAD = np.array([2.0, 2.0, 2.0, 1.0])  # of the logarithms of a shaft's numbers


class Prior(NamedTuple):
    """Independent Gaussians. A block with no ``deviations`` is held at its value."""

    means: Blocks
    deviations: Blocks

    def freeing(self, **deviations: Array | float) -> "Prior":
        shaped = {name: size + 0 * self.means[name] for name, size in deviations.items()}
        return Prior(self.means, self.deviations | shaped)

    def holding(self, *names: str) -> "Prior":
        return Prior(self.means, {k: x for k, x in self.deviations.items() if k not in names})

    def about(self, **means: Array) -> "Prior":
        return Prior(self.means | means, self.deviations)


def rms(values: Array) -> Array:
    sizes: Array = np.sqrt(np.mean(values**2, axis=-2)) + 1e-12
    return sizes


def usual_prior(structure: Structure, samples: Samples) -> Prior:
    """For an arm whose axes are held as they are guessed, and whose logs are in N·m."""
    torques, sliding = samples.torques, structure.sliding
    joints = len(sliding)
    load = rms(torques) * np.where(sliding, USUAL_LENGTH, 1.0)
    length = np.clip(USUAL_LENGTH * (load.max() / USUAL_TORQUE) ** 0.25, 0.15, 1.0)
    # A joint that gravity spares still carries all that the later ones do.
    carried = np.maximum.accumulate(load[::-1])[::-1]
    root_mass = np.sqrt(np.maximum(carried, 0.1 * carried[0]) / (2 * GRAVITY * length))[:, None]
    shape, spread = np.diag([0.15 * length] * 3 + [1.0]), np.full((4, 4), 0.1 * length)
    spread[:, 3] = [0.3 * length] * 3 + [0.4]

    means = {
        "up": np.array([0.0, 0.0, 1.0]),
        "axes": np.tile([0.0, 0.0, 1.0], (joints, 1)),
        "positions": np.zeros((joints, 3)),
        "roots": root_mass * shape[UPPER],
        "rotors": usual_rotors(np.eye(joints), samples),
        "couplings": usual_rotors(structure.shafts, samples),
        "gains": np.zeros(joints),
        "offsets": np.zeros(joints),
        "losses": np.full(joints, -3.5),
        "zeros": np.zeros((samples.log.max() + 1, joints)),
        "weights": np.zeros(len(structure.units)),
    }
    return Prior(means, {}).freeing(
        positions=0.7 * length,
        roots=root_mass * spread[UPPER],
        rotors=ROTOR_SPREAD,
        couplings=ROTOR_SPREAD,
        offsets=0.05 * rms(torques) + 0.01 * load.max(),
        losses=1.5,
    )


def known_prior(prior: Prior, geometry: Geometry, masses: bool) -> Prior:
    """With the geometry held and, if ``masses``, centred loosely on any that its links have."""
    prior = prior.about(axes=geometry.axes, positions=geometry.positions).holding("positions")
    roots, spread = prior.means["roots"].copy(), prior.deviations["roots"].copy()
    for link, moments in enumerate(geometry.moments * masses):
        if np.linalg.eigvalsh(moments).min() > 0:
            roots[link] = roots_of(moments[None])[0]
            spread[link] = np.hypot(spread[link], 0.5 * roots[link])
    return prior.about(roots=roots).freeing(roots=spread)


def usual_rotors(turns: Array, samples: Samples) -> Array:
    """Logarithms for shafts whose inertia and frictions each take a tenth of a joint's torque."""
    swings = samples.torques.std(axis=0) + 1e-12
    torque = 0.1 * np.where(turns != 0, swings, np.inf).min(axis=1)
    speed, acceleration = rms(samples.motion[1:] @ turns.T)
    sizes: Array = np.column_stack([torque / acceleration, torque / speed, torque, 0.05 * speed])
    return np.log(sizes)
