"""Identifying an ``Arm``: its geometry, its timing, then whatever else its logs support."""

import numpy as np

from motorlearn.agents.logs import arm_kernels as kernels
from motorlearn.agents.logs.arm import Arm
from motorlearn.agents.logs.arm_fit import Candidate, TorqueFit
from motorlearn.agents.logs.arm_network import with_network
from motorlearn.agents.logs.arm_parameters import Structure
from motorlearn.agents.logs.arm_prior import known_prior, rms, usual_prior
from motorlearn.agents.logs.arm_search import Search, reversed_axes, with_free_gains
from motorlearn.agents.logs.cleaning import Motion
from motorlearn.agents.logs.geometry import Geometry
from motorlearn.agents.logs.samples import Samples, held_out, middles
from motorlearn.agents.logs.timing import Timing, find_timing
from motorlearn.arrays import Array, Mask

SEARCH_ROWS, FINAL_ROWS = 150, 1500
SEARCH_ERRORS = 50  # independent errors of each joint, that a search allows for
MOST_ZEROED = 40  # logs, whose encoders' zeros are told apart
ZERO_SPREAD = 0.03  # rad or m
CALIBRATION = 0.02  # how far a base may tilt in rad, and a torque's scale be off
STERN, LENIENT = 2.0, 6.0  # usual errors, at which a sample has a quarter of its weight
HELPS = 0.98  # of the held-out errors


class ArmIdentification:
    """An arm fitted to the torques of these motions.

    Args:
        cutoff: That of the motions' smoothing, in Hz.
        shafts: The motors that are known to turn with several joints. See ``Structure``.
        currents: Whether each motor's gain is unknown.

    Attributes:
        best: The fit.
        timing: That of the logs' torques.
    """

    def __init__(
        self,
        motions: list[Motion],
        dt: float,
        cutoff: float,
        sliding: Mask,
        shafts: Array,
        currents: bool,
        geometry: Geometry | None,
    ) -> None:
        self._motions, self._dt, self._cutoff, self.timing = motions, dt, cutoff, Timing()
        self._samples = middles(motions, dt).thinned(FINAL_ROWS)
        structure = Structure(sliding, shafts, np.ones(len(sliding)), np.empty((0, kernels.UNIT)))
        prior = usual_prior(structure, self._samples)
        prior = known_prior(prior, geometry, masses=not currents) if geometry else prior
        self._start = Candidate(structure, prior, prior.means)
        if currents:
            self._start = with_free_gains(self._start, self._samples.torques)
        self.best = self._search()

    @property
    def offsets(self) -> Array:
        """What is added to each log's angles."""
        zeros = self.best.values["zeros"]
        return np.asarray(zeros - zeros.mean(axis=0))

    @property
    def reversed(self) -> Mask:
        """Which joints turn the other way from the geometry's, if that was given."""
        known = "positions" not in self._start.prior.deviations
        return np.asarray(reversed_axes(self.best, self._start) & known)

    @property
    def scale_is_known(self) -> bool:
        """Whether the torques were taken to be in N·m, so that the masses are in kg."""
        return bool(np.max(self.best.prior.deviations.get("gains", 0)) <= CALIBRATION)

    def misfit(self) -> Array:
        """Each joint's usual error."""
        return np.asarray(np.median(np.abs(self.best.errors(self._samples)), axis=0))

    def refine(self) -> None:
        """Fit all the samples, with logs' zeros, a network and a calibration if they help."""
        self._settle()
        if 1 < len(self.offsets) <= MOST_ZEROED:
            fit = self._weighed(self._samples)
            zeroed = self.best.changed(self.best.prior.freeing(zeros=ZERO_SPREAD))
            rivals = fit.descend(self.best, 3), fit.descend(zeroed, 20)
            self.best = min(rivals, key=lambda arm: arm.cost)
            self._settle()
        self._try(with_network(self.best, self._weighed(self._samples)))
        gains = self.best.prior.deviations.get("gains", CALIBRATION)
        self._try(self.best.changed(self.best.prior.freeing(up=CALIBRATION, gains=gains)))

    def trial(self) -> Arm:
        """The same kind of arm, refitted without the parts of the logs that are held out."""
        total = sum(len(motion.torques) for motion in self._motions)
        seen = self._samples.take(np.flatnonzero(~held_out(self._samples.place, total)))
        return self._weighed(seen).descend(self.best.changed()._replace(damping=0.01), 30).arm

    def doubt(self) -> Array:
        """The standard error of each joint's inertia, and so of its torque's effect, as a share."""
        covariance = self._weighed(self._samples).linearised(self.best).covariance()
        few, doubts = self._samples.thinned(30), []
        few.motion[1:] = 0
        units = self.best.structure.units.copy()
        units[:, kernels.REVERSAL] = 0  # Those units are no inertia.
        arm = self.best._replace(structure=self.best.structure._replace(units=units))
        torques, design = arm.errors(few), arm.design(few)
        for joint in range(torques.shape[1]):
            pushed = few._replace(motion=few.motion.copy())
            pushed.motion[2, :, joint] = 1e-3
            inertia = (torques - arm.errors(pushed))[:, joint]
            slopes = (arm.design(pushed) - design)[:, joint]
            deviations = np.sqrt(np.abs((slopes @ covariance * slopes).sum(axis=1)))
            doubts.append(np.median(deviations / np.abs(inertia)))
        return np.array(doubts)

    def _search(self) -> Candidate:
        """A delay or a push can hide the best geometry, so look again once they are known."""
        joints, few = len(self._start.structure.signs), self._samples.thinned(SEARCH_ROWS)
        counts = np.full(joints, min(SEARCH_ERRORS, len(few.log) / 2))
        search = Search(self._start, TorqueFit(few, _slipping(few), counts))
        search.run(patience=4, most=14)
        self.best = search.best
        # Pushes bias the first fit, which then hides them, so it is weighed sternly for a while.
        for _ in range(6):
            fit = TorqueFit(few, self._weights(few, STERN), counts)
            self.best = fit.descend(self.best.changed(), 8)
        self._settle()
        few = self._samples.thinned(SEARCH_ROWS)
        search.refit(TorqueFit(few, self._weights(few), counts), self.best)
        search.run(patience=max(joints, 4), most=28)
        return search.best

    def _try(self, rival: Candidate) -> None:
        """Take this freer arm if it lowers the joints' held-out errors."""
        fit, folds = self._weighed(self._samples), self._samples.fold
        old, new = (rms(fit.linearised(arm).held_out_errors(folds)) for arm in (self.best, rival))
        if np.log(new / old).mean() < np.log(HELPS):
            self.best = rival
            self._settle()

    def _settle(self) -> None:
        """Alternate between the arm, the trust in each sample and the timing."""
        for _ in range(3):
            fit = self._weighed(self._samples)
            self.best, before = fit.descend(self.best.changed(), 15), self.timing
            places = self._samples.place
            self.timing = find_timing(
                fit.linearised(self.best), self._motions, places, before, self._dt, self._cutoff
            )
            timed = self.timing.applied(self._motions, self._dt)
            torques = np.concatenate([motion.torques for motion in timed])[places]
            self._samples = self._samples._replace(torques=torques)
            if self.timing.is_near(before):
                break
        self.best = self._weighed(self._samples).descend(self.best, 15)

    def _weights(self, samples: Samples, tolerance: float = LENIENT) -> Array:
        """Little for a push, by Student's t, and for a joint that stiction may hold."""
        errors = self.best.errors(samples)
        usual = 1.5 * np.median(np.abs(errors), axis=0) + 2e-3 * rms(samples.torques)
        return np.asarray(_slipping(samples) / (1 + (errors / (tolerance * usual)) ** 2) ** 2)

    def _weighed(self, samples: Samples) -> TorqueFit:
        """An error lasts until it changes sign, so that counts the independent ones."""
        errors = self.best.errors(samples)
        changes = np.sum(np.diff(np.sign(errors - np.median(errors, axis=0)), axis=0) != 0, axis=0)
        counts = np.maximum(changes, min(SEARCH_ERRORS, len(errors) / 2)).astype(float)
        return TorqueFit(samples, self._weights(samples), counts)


def _slipping(samples: Samples) -> Array:
    squares = (samples.motion[1] / (0.01 * rms(samples.motion[1]))) ** 2
    return np.asarray((squares + 0.05) / (squares + 1))
