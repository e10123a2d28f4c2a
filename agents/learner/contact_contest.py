"""Whether a smooth model or a network predicts held-out steps better."""

from typing import NamedTuple

import numpy as np

from motorlearn.agents.dynamics.network_motion import BATCH, GAUSSIAN, WILD, NetworkMotion
from motorlearn.agents.dynamics.replay import Pool
from motorlearn.agents.dynamics.rows import Rows, spread
from motorlearn.agents.dynamics.samples import Samples
from motorlearn.agents.learner.belief import Belief
from motorlearn.agents.learner.contest import observed_errors
from motorlearn.agents.learner.inference import Hypothesis
from motorlearn.agents.learner.motion_fit import Motion, MotionFitter, among
from motorlearn.agents.models.features import sample
from motorlearn.arrays import Array

_POOR, _GOOD = 0.15, 0.05  # errors of a smooth model, in spreads of a change
_TIE, _LEAD = 1.2, 1.7  # the network's error over the smooth model's
_SYSTEMATIC = 0.3  # of ``structure``, beyond which errors are not noise
_STRETCH, _FOLDS = 10, 4  # Of so many stretches of steps, one is held out.
_MOST_ROWS = 1000
_UPDATES = 600


class HeldOut(NamedTuple):
    """Each model's mean error one step ahead, in spreads of each entry's change.

    Attributes:
        structure: How unlike noise the smooth model's errors are. It is their root mean square over
            their mean size, less a Gaussian's 1.25, plus the correlation of each with the next.
            Impacts raise the first term and lasting contact the second. Sensor noise lowers it.
    """

    smooth: float
    network: float
    structure: float

    @property
    def poor(self) -> bool:
        """Whether the smooth model is too poor for long plans."""
        return self.smooth > _POOR

    @property
    def favours_network(self) -> bool:
        """Whether the smooth model is poor, by errors that are not noise.

        The network need only tie, since it goes on improving with more data.
        """
        systematic = self.structure > _SYSTEMATIC
        return self.poor and self.network < _TIE * self.smooth and systematic

    @property
    def favours_smooth(self) -> bool:
        return self.smooth < max(_GOOD, self.network / _LEAD)


def looks_rough(belief: Belief, rows: Rows) -> bool:
    """Whether its errors on the rows, most of which it was fitted to, call for a comparison."""
    if belief.motion is None or belief.one_step or not belief.space.moving:
        return False
    samples = _ordinary(belief.motion, rows, Samples.of(belief.space, rows))
    errors = observed_errors(belief.motion, rows, samples)
    return bool(np.abs(_shares(errors, belief.motion, rows)).mean() > _POOR / 3)


def compare_models(fitter: MotionFitter, rows: Rows, hypothesis: Hypothesis, seed: int) -> HeldOut:
    """Fit both to three quarters of the latest rows, and try them on the rest."""
    rows = rows.take(slice(-_MOST_ROWS, None))
    held = np.arange(rows.size) // _STRETCH % _FOLDS == _FOLDS - 1
    space = fitter.calibrated(rows, hypothesis).space
    samples = Samples.of(space, rows)
    if not space.moving or held[samples.rows].all() or not held[samples.rows].any():
        return HeldOut(np.nan, np.nan, np.nan)  # which favours neither
    seen = samples.take(~held[samples.rows])
    motion = fitter.fit(rows, space, hypothesis, None, True, seen.take(sample(seen.size, 400)))
    unseen = _ordinary(motion, rows, samples.take(held[samples.rows]))
    network = fitted_network(rows.take(~held), _UPDATES, np.random.default_rng(seed))
    tried = rows.take(unseen.rows)
    smooth = _shares(observed_errors(motion, rows, unseen), motion, rows)
    other = _shares(network.predict(tried.before, tried.actions) - tried.after, motion, rows)
    size = float(np.abs(smooth).mean()) + 1e-100
    unevenness = np.sqrt(np.mean(smooth**2, axis=0)).mean() / size
    persistence = np.sum(smooth[1:] * smooth[:-1]) / (np.sum(smooth**2) + 1e-200)
    return HeldOut(size, float(np.abs(other).mean()), float(unevenness - GAUSSIAN + persistence))


def fitted_network(rows: Rows, updates: int, rng: np.random.Generator) -> NetworkMotion:
    network = NetworkMotion(rows.before.shape[1], rows.actions.shape[1], rng)
    network.see(rows)
    for _ in range(updates // 10):
        pool = Pool.of(rows, network.standardised, rng)
        for _ in range(10):
            network.update(pool.draw(BATCH, rng))
    return network


def _ordinary(motion: Motion, rows: Rows, samples: Samples) -> Samples:
    """The samples that a smooth model's plans rely on. They keep clear of end stops and failure."""
    margin = 0.02 * np.ptp(samples.after, axis=0) if samples.size else 0
    reach = np.stack([samples.states, samples.after])
    stopped = (reach < motion.stops[0] + margin) | (reach > motion.stops[1] - margin)
    faulty = among(rows.names, motion.aside.get("glitch", np.empty((0, 2), int)))
    return samples.take(~stopped.any(axis=(0, 2)) & ~(faulty | rows.terminated)[samples.rows])


def _shares(errors: Array, motion: Motion, rows: Rows) -> Array:
    """The errors in the entries that move, in spreads of their changes."""
    moved = motion.space.entries[: motion.space.moving]
    shares = (errors / spread(rows.after - rows.before))[:, moved]
    return np.nan_to_num(shares, nan=WILD).clip(-WILD, WILD) if len(shares) else np.zeros((1, 1))
