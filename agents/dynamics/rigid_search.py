"""Looking for a better chain than the one in hand: another geometry, or another order of joints.

A descent from a random guess finds a six-joint arm about one time in three, if the order is right.
So guesses race by successive halving, in rounds: of fresh guesses, or of small changes to the
leaders, which are the best chains of each order. Orders with more of the true one's runs of joints
fit better, which leads the way there.
"""

import numpy as np

from motorlearn.agents.dynamics.newton_euler import DRY, FIELDS, MOMENTS, POSITION, ROTOR, VISCOUS
from motorlearn.agents.dynamics.rigid_design import forward
from motorlearn.agents.dynamics.rigid_fit import Fit, Posterior, parts, squared
from motorlearn.arrays import Array, Indices

ROWS = 100  # that guesses race on
HEATS = ((16, 3), (6, 4), (3, 6), (1, 20))  # the guesses left, and the steps that each then takes

# A guessed link's roots, in units of their sizes: roughly a ball, with a little friction.
_MEAN, _DEVIATION = np.zeros(FIELDS), np.zeros(FIELDS)
_MEAN[MOMENTS + np.flatnonzero(np.equal(*np.tril_indices(4)))] = 0.6
_MEAN[[ROTOR, VISCOUS, DRY]] = 0.5, 0.2, 0.2
_DEVIATION[:POSITION], _DEVIATION[POSITION:MOMENTS], _DEVIATION[MOMENTS:ROTOR] = 0.6, 0.6, 0.1


class Search:
    """Rounds of guesses at the chain of ``posterior``.

    Args:
        ordered: Whether the order of the joints is known.
        best: The chain in hand, if there is one.
    """

    def __init__(self, posterior: Posterior, ordered: bool, best: Fit | None, seed: int) -> None:
        few = np.unique(np.linspace(0, posterior.rows - 1, ROWS).astype(int))
        X, Y, weights = posterior.X[few], posterior.Y[few], posterior.weights[few]
        # With errors relative to each row's size, a few violent rows cannot decide the race.
        weights = weights / (0.1 + np.mean((Y / posterior.prior.spread) ** 2, axis=1))
        self._sample = Posterior(posterior.frame, posterior.prior, X, Y, weights)
        self._ordered, self._rng = ordered, np.random.default_rng(seed)
        self._leaders = [] if best is None else [self._sample.descend(Fit(*best[:2]), 3)]

    def race(self, fresh: bool) -> Fit | None:
        """Run one round, and return its winner if that now leads."""
        guess = self._changed if self._leaders and not fresh else self._fresh
        fits = [guess() for _ in range(HEATS[0][0])]
        for count, steps in HEATS:
            fits = [f if f.settled else self._sample.descend(f, steps) for f in fits[:count]]
            fits.sort(key=lambda fit: fit.loss)
        by_order: dict[bytes, Fit] = {}
        for fit in sorted([*self._leaders, fits[0]], key=lambda fit: fit.loss):
            by_order.setdefault(fit.order.tobytes(), fit)
        self._leaders = list(by_order.values())
        return Fit(*fits[0][:2]) if self._leaders[0] is fits[0] else None

    def _leader(self) -> Fit:
        """Each is half as likely as the one before."""
        return self._leaders[min(self._rng.geometric(0.5), len(self._leaders)) - 1]

    def _fresh(self) -> Fit:
        """Random links, mostly in a good order or one near it."""
        rng, prior, joints = self._rng, self._sample.prior, self._sample.joints
        order = self._leader().order if self._leaders else prior.order
        if not self._ordered and rng.random() < (0.8 if self._leaders else 0.6):
            order = _moved(order, rng) if rng.random() < 0.75 else rng.permutation(joints)
        roots = prior.sizes.copy()
        up, links, gains = parts(roots, joints)
        up *= rng.normal(0, 0.3, 3)
        links[:] = self._random_links()
        gains[:] = (
            _regressed_gains(self._sample, order, roots) if prior.gains is None else prior.gains
        )
        return Fit(order, roots)

    def _changed(self) -> Fit:
        """A leader with its joints in another order, or with one axis reversed or drawn anew."""
        rng, joints, leader = self._rng, self._sample.joints, self._leader()
        roots, order, random = leader.roots.copy(), leader.order, self._random_links()
        links, joint = parts(roots, joints)[1], rng.integers(joints)
        if not self._ordered and rng.random() < 0.7:  # Each joint stays where it is in space.
            positions, places = links[:, POSITION:MOMENTS], np.empty((joints, 3))
            places[order] = positions[order].cumsum(axis=0)
            order = _moved(order, rng)
            positions[order] = np.diff(places[order], axis=0, prepend=places[order[:1]])
        elif rng.random() < 0.5:
            links[joint, :POSITION] *= -1
        else:
            links[joint, :MOMENTS] = random[joint, :MOMENTS]
        links[:, MOMENTS:] += 0.1 * random[:, MOMENTS:]  # A root at 0 has no slope to leave by.
        return Fit(order, roots)

    def _random_links(self) -> Array:
        sizes = parts(self._sample.prior.sizes, self._sample.joints)[1]
        return sizes * self._rng.normal(_MEAN, _DEVIATION, sizes.shape)


def _moved(order: Indices, rng: np.random.Generator) -> Indices:
    """``order`` with two neighbouring runs of joints exchanged: half the time, single joints."""
    a, b, c = np.sort(rng.choice(len(order) + 1, 3, replace=False))
    if rng.random() < 0.5:
        a, b, c = rng.integers(len(order) - 1) + np.arange(3)
    return np.concatenate([order[:a], order[b:c], order[a:b], order[c:]])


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
