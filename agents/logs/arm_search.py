"""Looking for an arm's geometry, and for torques that are logged with another sign or scale.

Most arms are square: where every joint reads zero, their axes are parallel or at right angles, and
upright or level. That leaves few numbers to fit, so even a poor log can tell one square arm from
another. Square and skew guesses race by successive halving, and their evidence decides.
"""

from collections.abc import Callable

import numpy as np
from scipy.spatial.transform import Rotation

from motorlearn.agents.logs.arm_fit import Candidate, TorqueFit
from motorlearn.agents.logs.arm_parameters import UPPER, unit
from motorlearn.agents.logs.arm_prior import ROTOR_SPREAD, rms, usual_rotors
from motorlearn.agents.logs.samples import Samples
from motorlearn.arrays import Array, Mask

HEATS = ((16, 4), (6, 5), (3, 8), (1, 25))  # the guesses left, and the steps that each then takes
LEADERS = 4
EXACT = 0.02  # With errors under this share of the torques, nothing is left to find.
SKEW = 0.6  # the prior deviation of an axis that is free
# A log is taken at its word, unless other gains take this share off all its errors, or another
# sign or a coupling takes as much off one joint's.
SURPRISE = 0.15
_SQUARE_TURNS = Rotation.create_group("O").as_matrix().round()
_FIRST_MOMENTS = (UPPER[1] == 3) & (UPPER[0] < 3)


class Search:
    """Rounds of guesses, which keep the best few arms so far.

    Args:
        start: An arm at its prior's means. If its positions are held, its geometry is known.
    """

    def __init__(self, start: Candidate, fit: TorqueFit) -> None:
        self._start, self._fit, self._rng = start, fit, np.random.default_rng(0)
        self._known = "positions" not in start.prior.deviations
        self._joints = len(start.structure.signs)
        self._leaders: list[Candidate] = []
        self._opposed = _seems_opposed(fit.samples)

    @property
    def best(self) -> Candidate:
        return self._leaders[0]

    def refit(self, fit: TorqueFit, entrant: Candidate) -> None:
        """Go on with other samples, and with one more arm."""
        self._fit = fit
        self._rank([fit.descend(_recentred(arm), 15) for arm in (*self._leaders, entrant)])

    def run(self, patience: int, most: int) -> None:
        """Race until ``patience`` rounds running have found nothing, or for ``most`` rounds."""
        fruitless = 0
        for round_ in range(most):
            before = self._cost(self.best) if self._leaders else np.inf
            fresh = not self._leaders or (round_ % 3 == 1 and not self._known)
            guess: Callable[[], Candidate] = self._fresh if fresh else self._changed
            self._race([guess() for _ in range(min(HEATS[0][0], 6 * self._joints))])
            self._race(self._neighbours(self.best), finalists=2)
            found = self._cost(self.best) < before - 0.02 * self._fit.independent.sum()
            fruitless = 0 if found else fruitless + 1
            samples = self._fit.samples
            error = np.mean(rms(self.best.errors(samples)) / samples.torques.std(axis=0))
            if fruitless >= min(patience, error / EXACT):  # A close fit leaves less to find.
                return

    def _race(self, guesses: list[Candidate], finalists: int = 1) -> None:
        for count, steps in HEATS:
            guesses = [
                guess if guess.settled else self._fit.descend(_recentred(guess), steps)
                for guess in guesses[: max(count, finalists)]
            ]
            guesses.sort(key=self._cost)
        self._rank(self._leaders + guesses[:finalists])

    def _rank(self, arms: list[Candidate]) -> None:
        """Keep the best, but not several copies of one."""
        self._leaders = []
        for arm in sorted(arms, key=self._cost):
            if not self._leaders or self._cost(arm) > self._cost(self._leaders[-1]) + 1:
                self._leaders.append(arm)
        del self._leaders[LEADERS:]

    def _cost(self, arm: Candidate) -> float:
        start, signs = self._start, arm.structure.signs
        surprises = min(int(np.sum(signs < 0)), 1 + int(np.sum(signs > 0))) / self._joints
        surprises += "gains" in arm.prior.deviations.keys() - start.prior.deviations.keys()
        surprises += (len(arm.structure.shafts) - len(start.structure.shafts)) / self._joints
        if self._known:
            surprises += np.sum(reversed_axes(arm, start)) / self._joints
        return float(arm.cost + SURPRISE * surprises * self._fit.independent.sum())

    def _fresh(self) -> Candidate:
        """Mostly on an upright first axis, with most axes at right angles to the one before."""
        rng, start = self._rng, self._start
        if self._known:
            turned = rng.random(self._joints) < rng.choice([0, 0, 0.3])
            return self._rewired(self._reversed(start, turned))
        turns = rng.choice(3, self._joints, p=[0.24, 0.38, 0.38])
        turns[0] = rng.choice([2, 1], p=[0.7, 0.3])
        axes = np.eye(3)[turns.cumsum() % 3] * rng.choice([-1, 1], (self._joints, 1))
        positions = 0.5 * rng.normal(0, start.prior.deviations["positions"])
        arm = start.changed(axes=axes, positions=positions)
        if self._leaders and rng.random() < 0.6:
            arm = _with_drives_of(arm, self.best)
        else:
            arm = self._rewired(arm)
        return _skew(arm) if rng.random() < 0.4 else arm

    def _rewired(self, arm: Candidate) -> Candidate:
        """Perhaps with the signs that the logs suggest, with any gains, or heavier."""
        if self._rng.random() < 0.3:
            arm = _heavier(arm)
        if self._rng.random() < 0.6:
            arm = _negated(arm, self._opposed)
        return with_free_gains(arm, self._fit.samples.torques) if self._rng.random() < 0.3 else arm

    def _changed(self) -> Candidate:
        """A leader with one axis reversed or drawn anew, or with its outer links turned."""
        rng = self._rng
        leader = self._leaders[min(rng.geometric(0.5), len(self._leaders)) - 1]
        joint, choice = rng.integers(self._joints), rng.random()
        axes, positions = leader.values["axes"].copy(), leader.values["positions"].copy()
        turn = rng.choice(_SQUARE_TURNS)
        if choice < 0.1:
            return _negated(leader, np.arange(self._joints) == joint)
        if self._known or choice < 0.35:
            axes[joint] *= -1
        elif choice < 0.65:
            axes[joint] = turn @ axes[joint]
        else:
            axes[joint:] = axes[joint:] @ turn
            positions[joint + 1 :] = positions[joint + 1 :] @ turn
        roots = leader.values["roots"].copy()
        roots[joint:] = leader.prior.means["roots"][joint:]
        return leader.changed(axes=axes, positions=positions, roots=roots)

    def _neighbours(self, arm: Candidate) -> list[Candidate]:
        """The arm with more freedom or less, and with the signs that its errors suggest."""
        samples = self._fit.samples
        errors = arm.errors(samples) * arm.structure.signs
        # Friction that seems to drive a joint along is the mark of a reversed sign.
        driving = np.mean(errors * np.sign(samples.motion[1]), axis=0) < -0.3 * rms(errors)
        found = [_negated(arm, driving)] if driving.any() else []
        worst = np.argmax(rms(errors) / samples.torques.std(axis=0))
        found += [_negated(arm, np.arange(self._joints) == worst), self._mirrored(arm)]
        found += [*_coupled(arm, samples, errors), _heavier(arm)]
        if "gains" not in arm.prior.deviations:
            found.append(with_free_gains(arm, samples.torques))
        elif "gains" not in self._start.prior.deviations:
            found.append(arm.changed(arm.prior.holding("gains"), gains=0 * arm.values["gains"]))
        if not self._known:
            found.append(_squared(arm) if "axes" in arm.prior.deviations else _skew(arm))
        return found

    def _mirrored(self, arm: Candidate) -> Candidate:
        """With every sign reversed. Links reflected through the base keep gravity's torques."""
        negated = _negated(arm, np.ones(self._joints, dtype=bool))
        if self._known:
            return negated.changed(roots=arm.prior.means["roots"])
        roots = np.where(_FIRST_MOMENTS, -arm.values["roots"], arm.values["roots"])
        return negated.changed(positions=-arm.values["positions"], roots=roots)

    @staticmethod
    def _reversed(arm: Candidate, joints: Mask) -> Candidate:
        return arm.changed(axes=np.where(joints[:, None], -1, 1) * arm.values["axes"])


def _seems_opposed(samples: Samples) -> Mask:
    """Which torques fall with their joint's speed, allowing for posture and acceleration."""
    angles, speeds, accelerations = samples.motion
    others = np.hstack([np.cos(angles), np.sin(angles), accelerations, np.ones_like(angles[:, :1])])
    left = samples.torques - others @ np.linalg.lstsq(others, samples.torques)[0]
    return np.asarray(np.sum(left * np.sign(speeds), axis=0) < 0)


def reversed_axes(arm: Candidate, start: Candidate) -> Mask:
    """Which joints turn the other way from those of a known geometry."""
    return np.asarray((arm.values["axes"] * start.values["axes"]).sum(axis=1) < 0)


def with_free_gains(arm: Candidate, torques: Array) -> Candidate:
    """Motion cannot show a scale that all motors share, so the busiest hinge keeps its gain."""
    sliding = arm.structure.sliding
    deviations = np.where(sliding, 3.0, 1.0)  # A screw's gain is in other units.
    deviations[np.lexsort((-rms(torques), sliding))[0]] = 1e-9
    return arm.changed(arm.prior.freeing(gains=deviations))


def _coupled(arm: Candidate, samples: Samples, errors: Array) -> list[Candidate]:
    """With the motor, turned by two neighbouring joints, whose friction the errors most suggest."""
    eye, known = np.eye(errors.shape[1]), arm.structure.shafts
    shafts = np.vstack([eye[1:] + eye[:-1], eye[1:] - eye[:-1]])
    friction = np.sign(samples.motion[1] @ shafts.T) * ((errors / rms(errors)) @ shafts.T)
    if not len(shafts) or friction.mean(axis=0).max() < 0.3:
        return []
    shaft = shafts[friction.mean(axis=0).argmax()]
    if (known == shaft).all(axis=1).any():
        return []
    means = np.vstack([arm.prior.means["couplings"], usual_rotors(shaft[None], samples)])
    prior = arm.prior.about(couplings=means).freeing(couplings=ROTOR_SPREAD)
    values = arm.values | {"couplings": np.vstack([arm.values["couplings"], means[-1:]])}
    return [Candidate(arm.structure._replace(shafts=np.vstack([known, shaft])), prior, values)]


def _with_drives_of(arm: Candidate, other: Candidate) -> Candidate:
    prior = other.prior.holding("axes")
    drives = {name: other.values[name] for name in ("gains", "couplings")}
    drives["roots"] = prior.means["roots"]
    return Candidate(other.structure, prior, arm.values | drives)


def _negated(arm: Candidate, joints: Mask) -> Candidate:
    signs = np.where(joints, -1, 1) * arm.structure.signs
    fresh = {
        "rotors": np.where(joints[:, None], arm.prior.means["rotors"], arm.values["rotors"]),
        "losses": np.where(joints, arm.prior.means["losses"], arm.values["losses"]),
    }
    return arm.changed(None, **fresh)._replace(structure=arm.structure._replace(signs=signs))


def _heavier(arm: Candidate) -> Candidate:
    """With ten times the mass. An arm that swings freely is heavier than its torques suggest."""
    means, deviations = (np.sqrt(10) * part["roots"] for part in arm.prior)
    prior = arm.prior.about(roots=means).freeing(roots=deviations)
    return arm.changed(prior, roots=np.sqrt(10) * arm.values["roots"])


def _skew(arm: Candidate) -> Candidate:
    return arm.changed(arm.prior.freeing(axes=SKEW))


def _squared(arm: Candidate) -> Candidate:
    """The nearest square arm. Turning it all about the vertical changes no torque."""
    axes = unit(arm.values["axes"])
    heading = np.angle(np.sum((axes[:, 0] + 1j * axes[:, 1]) ** 4)) / 4
    turn = Rotation.from_rotvec([0, 0, heading]).as_matrix()
    axes, roots = axes @ turn, arm.values["roots"].copy()
    roots[:, _FIRST_MOMENTS] = roots[:, _FIRST_MOMENTS] @ turn
    nearest = np.sign(axes) * np.eye(3)[np.abs(axes).argmax(axis=1)]
    positions = arm.values["positions"] @ turn
    return arm.changed(arm.prior.holding("axes"), axes=nearest, positions=positions, roots=roots)


def _recentred(arm: Candidate) -> Candidate:
    """No direction of a free axis is likelier than another, so its prior goes where it goes."""
    axes = unit(arm.values["axes"])
    return arm._replace(prior=arm.prior.about(axes=axes), values=arm.values | {"axes": axes})
