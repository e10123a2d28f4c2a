"""The ways to fit a model. Each comes with its errors on held-out parts of the logs."""

import copy
from typing import NamedTuple

import numpy as np

from motorlearn.agents.dynamics.catalogue import make_arm_model
from motorlearn.agents.dynamics.rigid_series import LONGEST_SERIES
from motorlearn.agents.logs.arm_identification import ArmIdentification
from motorlearn.agents.logs.arm_search import EXACT
from motorlearn.agents.logs.cleaning import coasting_errors
from motorlearn.agents.logs.columns import Columns
from motorlearn.agents.logs.drive import Drive
from motorlearn.agents.logs.evidence import Errors, Evidence, end_errors
from motorlearn.agents.logs.geometry import Geometry
from motorlearn.agents.logs.identification import (
    Identification,
    moving,
    rigid_model,
    trust,
    trust_steps,
)
from motorlearn.agents.logs.plants import GearedPlant, LearnedPlant, Plant
from motorlearn.agents.logs.timing import Timing, find_timing
from motorlearn.arrays import Array, Mask

MISFIT = 2.0  # times the errors with no geometry, at which a given one must be wrong


class Fit(NamedTuple):
    """A model of some logs.

    Attributes:
        evidence: The logs, with the ``timing`` and each one's ``offsets`` applied.
        held_out: The errors of a trial fit of the same kind.
        doubt: The standard error of each torque's effect, as a share of it.
        reversed: The joints that turn the other way from a given geometry's.
        in_si: Whether the torques were taken to be in N·m.
    """

    plant: Plant
    evidence: Evidence
    held_out: Errors
    timing: Timing
    offsets: Array
    doubt: Array
    reversed: tuple[int, ...] = ()
    in_si: bool = True

    def trust(self) -> Array:
        """From 1 for each usual step of the evidence to near 0 for a push."""
        return trust_steps(self.plant, *self.evidence.steps)


def fit_to_torques(
    logs: Evidence, columns: Columns, cutoff: float, currents: bool, geometry: Geometry | None
) -> Fit:
    """A geared arm, all of whose joints are driven."""
    sliding = np.isin(columns.kept, columns.sliding)
    known = logs.motions, logs.dt, cutoff, sliding, columns.shafts, currents
    found = ArmIdentification(*known, geometry)
    if geometry and (found.misfit() > EXACT * logs.samples.torques.std(axis=0)).any():
        ratios = found.misfit() / ArmIdentification(*known, None).misfit()
        if np.log(ratios).mean() > np.log(MISFIT):
            raise ValueError(
                f"The geometry does not match the logs: with it, the torque of "
                f"{columns.joints[ratios.argmax()]!r} errs {ratios.max():.1f} times as much as "
                "without. Check the joints' order and zeros, and that the root link's z is up."
            )
    found.refine()
    logs = Evidence(found.timing.applied(logs.motions, logs.dt), logs.dt).shifted(found.offsets)
    return Fit(
        GearedPlant(found.best.arm, logs.dt),
        logs,
        logs.errors(GearedPlant(found.trial(), logs.dt), unseen=True),
        found.timing,
        found.offsets,
        found.doubt(),
        tuple(np.flatnonzero(found.reversed).tolist()),
        found.scale_is_known,
    )


def fit_to_motion(logs: Evidence, driven: tuple[int, ...], cutoff: float) -> Fit:
    """Rigid links on revolute joints, some of which may be passive."""
    rigid = Identification(logs.joints, logs.owners.max() + 1, driven, logs.dt)
    # Smoothing leaves about one independent measurement in each cycle of the cutoff.
    independent, timing, timed = min(len(logs.places), cutoff * logs.seconds), Timing(), logs
    weights = rigid.start(*timed.steps)
    for _ in range(4):
        fit, before = rigid.linearised(*timed.steps, weights, independent), timing
        timing = find_timing(fit, logs.motions, logs.places, before, logs.dt, cutoff)
        timed = Evidence(timing.applied(logs.motions, logs.dt), logs.dt)
        if timing.is_near(before):
            break
        weights = rigid.start(*timed.steps)
    data = timed.fitting_windows()
    rigid.refine(data, timed.owners[data.motion])

    logs = timed.shifted(rigid.offsets)
    weights = trust_steps(rigid.plant, *logs.steps) * moving(logs.steps[0])
    doubt = rigid.doubt(rigid.linearised(*logs.steps, weights, independent), *logs.steps)
    seen = _delivered(logs, rigid.drive, weights, logs.seen)
    trial = copy.deepcopy(rigid.model).fit(*seen, tune=False)
    errors = logs.errors(LearnedPlant(trial, rigid.drive), unseen=True)
    return Fit(rigid.plant, logs, errors, timing, rigid.offsets, doubt)


def with_residual(fit: Fit) -> Fit:
    """A short arm, with a network beside its links if that halves an error that matters."""
    logs, rigid = fit.evidence, fit.plant
    if not isinstance(rigid, LearnedPlant) or logs.joints > LONGEST_SERIES:
        return fit
    shape, unseen = (logs.joints, rigid.drive.driven, logs.dt), logs.unseen
    weights = fit.trust() * moving(logs.steps[0])

    def fitted(rows: Mask | slice) -> LearnedPlant:
        model = rigid_model(*shape, network=True)[1]
        return LearnedPlant(model.fit(*_delivered(logs, rigid.drive, weights, rows)), rigid.drive)

    trial, base = fitted(logs.seen), moving(unseen.states).mean(axis=1)
    aided, without = (
        np.average((x**2).sum(axis=1), weights=base * trust(x, 0 * x, base))
        for x in (end_errors(trial, unseen), end_errors(rigid, unseen))
    )
    if without <= max(4 * aided, 0.01**2 * np.mean(coasting_errors(unseen, logs.dt) ** 2)):
        return fit
    return fit._replace(plant=fitted(slice(None)), held_out=logs.errors(trial, unseen=True))


def as_network(name: str, fit: Fit, driven: tuple[int, ...]) -> Fit:
    """``hyperbf`` or ``lwr``, on the steps as the rigid ``fit`` has corrected and weighed them."""
    logs = fit.evidence
    drive = fit.plant.drive if isinstance(fit.plant, LearnedPlant) else Drive.ideal(driven)
    weights = fit.trust() * moving(logs.steps[0])

    def fitted(rows: Mask | slice) -> LearnedPlant:
        model = make_arm_model(name, logs.joints, driven, logs.dt)
        return LearnedPlant(model.fit(*_delivered(logs, drive, weights, rows)), drive)

    errors = logs.errors(fitted(logs.seen), unseen=True)
    return fit._replace(plant=fitted(slice(None)), held_out=errors)


def _delivered(
    logs: Evidence, drive: Drive, weights: Array, rows: Mask | slice
) -> tuple[Array, Array, Array, Array]:
    """These of the steps, with the torques that reach the joints, and their weights."""
    states, torques, next_states = (x[rows] for x in logs.steps)
    return states, drive.deliver(states, torques), next_states, weights[rows]
