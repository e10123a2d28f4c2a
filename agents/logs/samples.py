"""Single instants of the logs' motion, with their accelerations: what torques are fitted to."""

from typing import NamedTuple

import numpy as np

from motorlearn.agents.logs.cleaning import Motion
from motorlearn.arrays import Array, Indices, Mask

FOLDS = 4
BLOCKS = 12  # of time, dealt out to the folds in turn


class Samples(NamedTuple):
    """The middles of steps, in order of time."""

    motion: Array  # (3, rows, joints): angles, speeds and accelerations
    torques: Array  # (rows, driven joints)
    log: Indices  # which log each is from
    place: Indices  # and which it is of all the motions' steps

    @property
    def fold(self) -> Indices:
        """Neighbours in time are alike, so rows are held out in long blocks."""
        return np.arange(len(self.log)) * BLOCKS // len(self.log) % FOLDS

    def take(self, rows: Indices) -> "Samples":
        motion = np.ascontiguousarray(self.motion[:, rows])
        return Samples(motion, self.torques[rows], self.log[rows], self.place[rows])

    def thinned(self, most: int) -> "Samples":
        """At most this many, spread evenly over the motion, with few of them at rest."""
        if len(self.log) <= most:
            return self.take(np.arange(len(self.log)))
        speeds = np.abs(self.motion[1])
        activity = (speeds / (speeds.mean(axis=0) + 1e-12)).mean(axis=1)
        shares = np.cumsum(0.05 + np.minimum(activity, 0.3))
        marks = (np.arange(most) + np.random.default_rng(0).random(most)) * shares[-1] / most
        return self.take(np.unique(np.searchsorted(shares, marks)))


def held_out(places: Indices, total: int) -> Mask:
    """Which of these steps are in the second or fifth sixth, which a trial fit never sees."""
    return np.asarray(places * 6 // total % 3 == 1)


def middles(motions: list[Motion], dt: float) -> Samples:
    before = np.concatenate([motion.states[:-1] for motion in motions])
    after = np.concatenate([motion.states[1:] for motion in motions])
    angles, speeds = np.hsplit((before + after) / 2, 2)
    accelerations = np.hsplit(after - before, 2)[1] / dt
    motion = np.stack([angles - accelerations * dt * dt / 8, speeds, accelerations])
    torques = np.concatenate([motion.torques for motion in motions])
    logs = np.unique([motion.log for motion in motions], return_inverse=True)[1]
    log = np.repeat(logs, [len(motion.torques) for motion in motions])
    return Samples(motion, torques, log, np.arange(len(log)))
