"""The numbers that an ``Arm`` is fitted over, what is believed of them, and the torques' slopes.

Any values give an arm that could be built. A link's moments ∫(r, 1)(r, 1)ᵀ dm are U·Uᵀ for a
triangular U, and rotor inertia, friction and gains are exponentials. So the mass matrix is
positive in every posture, and friction never adds energy.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from motorlearn.agents.dynamics.newton_euler import FIELDS, MOMENTS, POSITION, ROTOR
from motorlearn.agents.dynamics.rigid_design import torque_design
from motorlearn.agents.logs import arm_kernels as kernels
from motorlearn.agents.logs.arm import GRAVITY, Arm, pack_chain
from motorlearn.agents.logs.samples import Samples
from motorlearn.agents.planning.dynamics import encode
from motorlearn.arrays import Array, Mask

# Each block of numbers by its name: up, axes, positions, roots (of the moments), rotors and
# couplings (logarithms), gains (logarithms), offsets, losses (logits), zeros (of each log's angles)
# and weights (of the network).
Blocks = dict[str, Array]

MOST_LOSS = 0.8
_LEAST = 1e-8  # m². No link is quite flat, so rounding leaves its moments positive.
LOWER, UPPER = np.tril_indices(4), np.triu_indices(4)
_BASIS = np.zeros((10, 4, 4))
_BASIS[(range(10), *UPPER)] = 1
# The moments are ½·rootsᵀ·_SQUARES·roots.
_SQUARES = np.einsum("aik,bjk->ijab", _BASIS, _BASIS)[LOWER]
_SQUARES += _SQUARES.transpose(0, 2, 1).copy()


class Structure(NamedTuple):
    """What a fit leaves alone.

    Attributes:
        shafts: The turn of each coupled motor for a unit turn of each joint, (motors, joints).
        signs: −1 where a logged torque has the opposite sign to its joint's.
        units: The network's Gaussians, as the kernels read them.
    """

    sliding: Mask
    shafts: Array
    signs: Array
    units: Array

    def arm(self, values: Blocks) -> Arm:
        roots = values["roots"]
        moments = np.einsum("mab,la,lb->lm", _SQUARES, roots, roots) / 2
        moments += _LEAST * moments[:, -1:] * (LOWER[0] == LOWER[1])
        fields = np.hstack([unit(values["axes"]), values["positions"], moments])
        chain = pack_chain(self.sliding, GRAVITY * unit(values["up"]), fields)
        turns = np.vstack([np.eye(len(roots)), self.shafts])
        rotors = np.hstack([np.exp(np.vstack([values["rotors"], values["couplings"]])), turns])
        gains, losses = self.signs * np.exp(values["gains"]), MOST_LOSS * expit(values["losses"])
        units = self.units.copy()
        units[:, kernels.WEIGHT] = values["weights"]
        return Arm(chain, rotors, np.column_stack([gains, values["offsets"], losses]), units)

    def torques(self, values: Blocks, samples: Samples) -> Array:
        return self.arm(values).torques(_zeroed(values, samples))

    def slopes(self, values: Blocks, samples: Samples, names: list[str]) -> Array:
        """The torques' derivatives by the named blocks, (rows, joints, numbers)."""
        arm, motion = self.arm(values), _zeroed(values, samples)
        rows, joints = samples.torques.shape
        gains, offsets, losses = arm.drives.T
        geared = arm._replace(units=arm.units[:0]).torques(motion) - offsets
        opposed = np.tanh(motion[1] / arm.rotors[:joints, kernels.SLIP]) * np.sign(geared * gains)
        efficiency = 1 - losses * opposed
        inner = dict(_link_slopes(arm, values, motion)) | dict(_rotor_slopes(arm, motion, geared))
        own = {
            "gains": -geared,
            "offsets": np.ones_like(geared),
            "losses": geared * opposed / efficiency * losses * (1 - losses / MOST_LOSS),
        }
        blocks = []
        for name in names:
            if name in inner:
                block = inner[name].reshape(rows, joints, -1) / (efficiency * gains)[..., None]
            elif name in own:
                block = own[name][..., None] * np.eye(joints)
            elif name == "weights":
                block = activations(self.units, motion)
            else:
                block = _zero_slopes(arm, motion, samples, len(values["zeros"]))
            blocks.append(block)
        return np.concatenate(blocks, axis=2)


def unit(vectors: Array) -> Array:
    scaled: Array = vectors / np.sqrt((vectors * vectors).sum(axis=-1, keepdims=True))
    return scaled


def roots_of(moments: Array) -> Array:
    """The triangle U of each matrix U·Uᵀ, (links, 10)."""
    triangles = np.linalg.cholesky(moments[:, ::-1, ::-1])[:, ::-1, ::-1]
    return np.asarray(triangles[(slice(None), *UPPER)])


def activations(units: Array, motion: Array) -> Array:
    """Each Gaussian's share of each torque, for a weight of 1: (rows, joints, units)."""
    owners = units[:, kernels.OWNER].astype(int)
    centres = units[:, kernels.CENTRE : kernels.SHARPNESS].T[:, None]
    sharpness = units[:, kernels.SHARPNESS : kernels.REVERSAL].T[:, None]
    heights = np.exp(-0.5 * (((motion[:2, :, owners] - centres) * sharpness) ** 2).sum(axis=0))
    reversal = units[:, kernels.REVERSAL]
    heights *= np.where(reversal > 0, np.tanh(reversal * motion[2][:, owners]), 1.0)
    shares: Array = heights[:, None] * (owners == np.arange(motion.shape[2])[:, None])
    return shares


def _zeroed(values: Blocks, samples: Samples) -> Array:
    motion = samples.motion.copy()
    motion[0] += (values["zeros"] - values["zeros"].mean(axis=0))[samples.log]
    return motion


def _link_slopes(arm: Arm, values: Blocks, motion: Array) -> Iterator[tuple[str, Array]]:
    """The derivatives of the links' torques by their geometry and roots."""
    entries, (_, rows, joints) = arm.entries, motion.shape
    angles, speeds, accelerations = motion[..., np.argsort(entries)]
    inputs = encode(np.hstack([angles, speeds]), int(arm.chain[0]))
    design = torque_design(arm.chain, *map(np.ascontiguousarray, (inputs, accelerations)))
    design = design[:, entries].reshape(rows * joints, -1)
    links = design[:, 3:].reshape(-1, joints, FIELDS).transpose(1, 0, 2)[entries]

    def by_direction(vectors: Array) -> Array:
        along, size = unit(vectors)[..., None], np.linalg.norm(vectors, axis=-1)[..., None, None]
        return np.asarray((np.eye(3) - along * along.swapaxes(-1, -2)) / size)

    by_roots = np.einsum("mab,lb->lma", _SQUARES, values["roots"])
    yield "up", GRAVITY * design[:, :3] @ by_direction(values["up"])
    yield "axes", (links[..., :POSITION] @ by_direction(values["axes"])).transpose(1, 0, 2)
    yield "positions", links[..., POSITION:MOMENTS].transpose(1, 0, 2)
    yield "roots", (links[..., MOMENTS:ROTOR] @ by_roots).transpose(1, 0, 2)


def _rotor_slopes(arm: Arm, motion: Array, geared: Array) -> Iterator[tuple[str, Array]]:
    """The derivatives of the shafts' torques by the logarithms of their numbers."""
    joints, turns = len(arm.drives), arm.rotors[:, kernels.TURNS :]
    inertia, viscous, dry, slip = arm.rotors[:, : kernels.TURNS].T
    speeds, accelerations = motion[1:] @ turns.T
    slipping = np.tanh(speeds / slip)
    loaded = np.tile(dry, (len(speeds), 1))
    loaded[:, :joints] += arm.drives[:, kernels.LOSS] * np.abs(geared * arm.drives[:, kernels.GAIN])
    by_slip = -loaded * (1 - slipping**2) * speeds / slip
    terms = np.stack([inertia * accelerations, viscous * speeds, dry * slipping, by_slip], axis=2)
    slopes = terms[:, None] * turns.T[:, :, None]
    yield "rotors", slopes[:, :, :joints]
    yield "couplings", slopes[:, :, joints:]


def _zero_slopes(arm: Arm, motion: Array, samples: Samples, logs: int) -> Array:
    """By finite differences, since only logs whose encoders were zeroed anew need them."""
    step, joints, usual = 1e-6, motion.shape[2], arm.torques(motion)
    nudges = np.zeros((joints, 3, 1, joints))
    nudges[:, 0, 0] = step * np.eye(joints)
    by_angle = np.stack([arm.torques(motion + nudge) - usual for nudge in nudges], axis=2) / step
    own = (samples.log[:, None] == np.arange(logs)) - 1 / logs
    return np.asarray(by_angle[:, :, None] * own[:, None, :, None]).reshape(*usual.shape, -1)
