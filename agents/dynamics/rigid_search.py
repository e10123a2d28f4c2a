"""Looking for a better chain than the one in hand: another geometry, or another order of joints.

A descent from a random guess finds a six-joint arm about one time in three, if the order is right.
So guesses race by successive halving, in rounds that take turns: fresh guesses, and then small
changes to the best chain so far. Orders that are nearer the truth fit better, which leads there.
"""

from collections.abc import Iterator

import numpy as np

from motorlearn.agents.dynamics.newton_euler import DRY, FIELDS, MOMENTS, POSITION, ROTOR, VISCOUS
from motorlearn.agents.dynamics.rigid_design import forward
from motorlearn.agents.dynamics.rigid_fit import Fit, Posterior, parts, squared
from motorlearn.arrays import Array, Indices

HEATS = ((8, 5), (4, 6), (2, 10), (1, 30))  # the guesses left, and the steps that each then takes

# A guessed link's roots, in units of their sizes: roughly a ball, with a little friction.
_MEAN, _DEVIATION = np.zeros(FIELDS), np.zeros(FIELDS)
_MEAN[MOMENTS + np.flatnonzero(np.equal(*np.tril_indices(4)))] = 0.6
_MEAN[[ROTOR, VISCOUS, DRY]] = 0.5, 0.2, 0.2
_DEVIATION[:POSITION], _DEVIATION[POSITION:MOMENTS], _DEVIATION[MOMENTS:ROTOR] = 0.6, 0.6, 0.1


def race(posterior: Posterior, guesses: Iterator[Fit]) -> Fit:
    """The best that comes of the first few guesses."""
    fits = [next(guesses) for _ in range(HEATS[0][0])]
    for count, steps in HEATS:
        fits = [fit if fit.settled else posterior.descend(fit, steps) for fit in fits[:count]]
        fits.sort(key=lambda fit: fit.loss)
    return fits[0]


def fresh_guesses(
    posterior: Posterior, orders: Iterator[Indices], rng: np.random.Generator
) -> Iterator[Fit]:
    """Random chains, with the joints in each of these orders."""
    joints, prior = posterior.joints, posterior.prior
    for order in orders:
        roots = prior.sizes.copy()
        up, links, gains = parts(roots, joints)
        up *= rng.normal(0, 0.3, 3)
        links *= rng.normal(_MEAN, _DEVIATION, links.shape)
        gains[:] = _regressed_gains(posterior, order, roots) if prior.gains is None else prior.gains
        yield Fit(order, roots)


def changed_guesses(
    posterior: Posterior, best: Fit, ordered: bool, rng: np.random.Generator
) -> Iterator[Fit]:
    """``best`` with one joint's axis reversed or redrawn, or the joint moved along the chain."""
    joints = posterior.joints
    sizes = parts(posterior.prior.sizes, joints)[1]
    while True:
        roots, order = best.roots.copy(), best.order
        links, joint = parts(roots, joints)[1], rng.integers(joints)
        if not ordered and joints > 1 and rng.random() < 0.7:
            order = moved(order, rng)
            places = np.empty((joints, 3))
            places[best.order] = links[best.order, POSITION:MOMENTS].cumsum(axis=0)
            links[order, POSITION:MOMENTS] = np.diff(
                places[order], axis=0, prepend=places[order[:1]]
            )
        elif rng.random() < 0.5:
            links[joint, :POSITION] *= -1
        else:
            links[joint, :MOMENTS] = (sizes[joint] * rng.normal(_MEAN, _DEVIATION))[:MOMENTS]
        # A root at 0 has no slope, and would stay there.
        links[:, MOMENTS:] += (
            0.1 * (sizes * rng.normal(_MEAN, _DEVIATION, links.shape))[:, MOMENTS:]
        )
        yield Fit(order, roots)


def moved(order: Indices, rng: np.random.Generator) -> Indices:
    """``order`` with one joint taken out, and put back elsewhere."""
    source, target = rng.choice(len(order), 2, replace=False)
    return np.insert(np.delete(order, source), target, order[source])


def _regressed_gains(posterior: Posterior, order: Indices, roots: Array) -> Array:
    """The gains that best explain the accelerations, for these links."""
    joints, X = posterior.joints, posterior.X
    numbers = squared(roots, joints)[0]
    gains, sizes = parts(numbers, joints)[2], parts(posterior.prior.sizes, joints)[2]
    gains[:] = 0
    unforced, inverses = forward(posterior.frame.pack(order, numbers), X, joints)
    effects = (inverses * posterior.scale[:, :, None])[..., None] * X[
        :, None, None, -gains.shape[1] :
    ]
    design = (effects * sizes).reshape(unforced.size, -1)
    targets = ((posterior.Y - unforced) * posterior.scale).ravel()
    # The ridge pulls towards a small gain, since the gains must have a length.
    scores = np.linalg.solve(design.T @ design + np.eye(sizes.size), design.T @ targets + 1e-3)
    regressed: Array = scores.reshape(sizes.shape) * sizes
    return regressed
