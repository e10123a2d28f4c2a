"""Refusing logs that cannot support a model, with the joint at fault and the cause."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import linear_sum_assignment

from motorlearn.agents.dynamics.rigid_series import LONGEST_SERIES
from motorlearn.agents.logs.arm_prior import rms
from motorlearn.agents.logs.candidates import Fit
from motorlearn.agents.logs.cleaning import Motion
from motorlearn.agents.logs.columns import Columns
from motorlearn.agents.logs.evidence import Errors, Evidence
from motorlearn.agents.logs.reading import Log
from motorlearn.agents.logs.samples import middles
from motorlearn.arrays import Array, Mask

LEAST_STEPS = 30
MOST_MOTION_ERROR = 0.5  # as a share of constant speed's
MOST_TORQUE_ERROR = 0.7  # as a share of the torque's standard deviation
UNRELATED = 0.9  # the same, at which the model knows nothing of that torque
LOOSE = 0.15  # the same, at which the columns' order is in doubt
MINOR = 0.05  # of the largest torque, under which an error is no reason to refuse a whole arm
FEEDBACK = 0.97  # of a torque's variance, which the state must explain for it to be feedback
ENCODER_NOISE = 0.2  # of the accelerations' variance, which it need not
MOST_SHIFT = 2.0  # seconds between two clocks, that are looked for


def idle_joints(logs: list[Log], columns: Columns) -> dict[int, str]:
    """Why each joint that must be left out shows nothing. In a short arm, that is an error."""
    idle, short = {}, len(columns.angles) <= LONGEST_SERIES
    for joint, name in enumerate(columns.angles):
        if max(np.ptp(log.angles[:, joint]) for log in logs) < 1e-6:
            idle[joint] = "it never moves"
            if short or len(idle) == len(columns.angles):
                raise ValueError(f"The angle {name!r} never changes, so leave that joint out.")
    torques = np.concatenate([log.torques for log in logs])
    sizes, zero = np.abs(torques).max(axis=0), np.mean(torques == 0, axis=0)
    for motor, (joint, name) in enumerate(zip(columns.powered, columns.torques, strict=True)):
        if not sizes[motor] and (short or not sizes.any()):
            raise ValueError(
                f"The torque {name!r} is always 0, so its effect cannot be learned. Give a passive "
                "joint's torque as '-'."
            )
        # A motor with no sensor may still show a flicker.
        if not short and zero[motor] > 0.5 and sizes[motor] < MINOR * sizes.max():
            idle[joint] = f"its torque is 0 in {zero[motor]:.0%} of the rows"
    if idle.keys() >= {*columns.powered}:
        raise ValueError("No joint both moves and has a torque.")
    return dict(sorted(idle.items()))


def check_enough(motions: list[Motion]) -> None:
    if (steps := sum(len(motion.torques) for motion in motions)) < LEAST_STEPS:
        raise ValueError(
            f"The logs give {steps} steps of dt, away from their ends and gaps, and a fit needs "
            f"{LEAST_STEPS}. Record longer runs."
        )


def check_determined(fit: Fit, columns: Columns, max_doubt: float) -> None:
    """Under feedback alone, torque and acceleration both follow the state, so nothing ties them.

    Held-out parts of the logs cannot show this fault, since they are under the same feedback.
    """
    samples = fit.evidence.samples
    states, accelerations = np.hstack([*samples.motion[:2]]), samples.motion[2][:, columns.driven]
    following = _explained(states, samples.torques) > FEEDBACK
    following &= _explained(states, accelerations) > FEEDBACK - ENCODER_NOISE
    if following.any() and (doubt := fit.doubt * following).max() > max_doubt:
        size = f"{doubt.max():.0%}" if doubt.max() < 1 else "more than its size"
        raise ValueError(
            f"The logs do not show what the torque {columns.motors[doubt.argmax()]!r} does: it "
            f"only follows the angles and speeds, so its effect is uncertain by {size}. Record "
            "torques that vary briskly, or accept the risk with a larger max_doubt (--max-doubt)."
        )


def check_order(
    fit: Fit, logs: Evidence, columns: Columns, refit: Callable[[Evidence], Fit]
) -> None:
    """Refuse a loose fit whose torques fit far better in another order."""
    if np.sum(_torque_shares(fit.held_out, logs) > LOOSE) < 2:
        return
    fits = [_explained(terms, logs.samples.torques) for terms in _own_terms(logs.samples.motion)]
    order = linear_sum_assignment(fits, maximize=True)[1]
    moved = np.flatnonzero(order != np.arange(len(order)))
    if not len(moved):
        return
    rival = refit(
        Evidence([x._replace(torques=x.torques[:, order]) for x in logs.motions], logs.dt)
    )
    if np.log(rival.held_out.torque / fit.held_out.torque[order])[moved].mean() < np.log(0.5):
        pairs = (
            f"{columns.motors[order[joint]]!r} follows the joint {columns.joints[joint]!r}"
            for joint in moved
        )
        raise ValueError(f"The torques' columns are in another order: {', and '.join(pairs)}.")


def failures(errors: Errors, logs: Evidence, driven: tuple[int, ...], rigid: bool) -> Mask:
    """The joints that a model is of no use for. A rigid one may be of use for torques alone."""
    failed = (errors.motion > MOST_MOTION_ERROR) | errors.diverges
    if rigid:
        shares, motors = _torque_shares(errors, logs), list(driven)
        failed[motors] &= shares > MOST_TORQUE_ERROR
        failed[motors] |= shares > UNRELATED  # Gravity alone may predict the motion.
    return np.asarray(failed)


def _torque_shares(errors: Errors, logs: Evidence) -> Array:
    """Each torque's error as a share of its standard deviation, or 0 if the error is minor."""
    torques = logs.samples.torques
    matters = errors.torque > MINOR * rms(torques).max()
    return np.asarray(matters * errors.torque / torques.std(axis=0))


def check_predicts(name: str, fit: Fit, columns: Columns) -> None:
    """Judge the fit by its errors on the parts of the logs that were held out from a trial."""
    logs, driven, rigid = fit.evidence, columns.driven, name == "lagrangian"
    failed = failures(fit.held_out, logs, driven, rigid)
    if not failed.any():
        return
    own = failed & failures(logs.errors(fit.plant, unseen=False), logs, driven, rigid)
    joint = int(np.argmax(np.where(own if own.any() else failed, fit.held_out.motion, 0)))
    fault = f"has {_percent(fit.held_out.motion[joint])} of the error of constant speed"
    fault = "diverges" if fit.held_out.diverges[joint] else fault
    if rigid and joint in driven:
        motor = driven.index(joint)
        share = fit.held_out.torque[motor] / logs.samples.torques[:, motor].std()
        fault += (
            f", and misses the torque {columns.motors[motor]!r} by {_percent(share)} of its spread,"
        )
    cause = "It fits the rest, so record runs that cover more"
    cause += "." if rigid else ", or fit lagrangian, which needs far less."
    if own.any():
        cause = _cause(logs, columns, joint)
    raise ValueError(
        f"At the joint {columns.joints[joint]!r}, the {name} model {fault} on parts of the logs "
        f"that are held out from it. {cause}"
    )


def _percent(share: float) -> str:
    return f"{share:.0%}" if share < 10 else "over 1,000%"


def _cause(logs: Evidence, columns: Columns, joint: int) -> str:
    """Why a model cannot fit even the logs that it has seen, from what each torque does follow."""
    samples = middles([max(logs.motions, key=lambda motion: len(motion.torques))], logs.dt)
    own, torques = _own_terms(samples.motion[:, :20_000]), samples.torques[:20_000]
    suspects = [joint] if joint in columns.driven else columns.driven
    for suspect in suspects:
        motor = columns.driven.index(suspect)
        name, torque = columns.motors[motor], torques[:, motor : motor + 1]
        fits = np.array([_explained(x, torque)[0] for x in own])
        if 1 - fits.max() < 0.5 * (1 - fits[suspect]):
            other = columns.joints[fits.argmax()]
            return f"The torque {name!r} follows the joint {other!r}: check the columns' order."
        reach = min(round(MOST_SHIFT / logs.dt), len(torque) // 4)
        shifts, inner = np.arange(-reach, reach + 1), np.arange(reach, len(torque) - reach)
        shifted = _explained(own[suspect, inner], torque[inner[:, None] + shifts, 0])
        if 1 - shifted.max() < 0.2 * (1 - fits[suspect]):
            return (
                f"The torque {name!r} matches the motion only when it is moved in time, by "
                f"{-shifts[shifted.argmax()] * logs.dt:+.2f} s: put both on one clock."
            )
        weights = np.linalg.lstsq(own[suspect] - own[suspect].mean(axis=0), torque)[0]
        if fits[suspect] > 0.5 and weights[0] < 0:
            return (
                f"The torque {name!r} has the opposite sign to its joint (--torque-constants=-1)."
            )
    return (
        "No rigid arm moves so under these torques: check that they are from the same run as the "
        "angles, that nothing else pushes the arm, and the columns' order and units."
    )


def _own_terms(motion: Array) -> Array:
    """What each joint's torque would be linear in if it were alone, (joints, rows, terms)."""
    angles, speeds, accelerations = motion
    return np.stack([accelerations, speeds, np.sign(speeds), np.cos(angles), np.sin(angles)]).T


def _explained(inputs: Array, outputs: Array) -> Array:
    """The share of each output's variance that is linear in the inputs."""
    inputs, outputs = inputs - inputs.mean(axis=0), outputs - outputs.mean(axis=0)
    left = outputs - inputs @ np.linalg.lstsq(inputs, outputs)[0]
    return np.asarray(1 - left.var(axis=0) / (outputs.var(axis=0) + 1e-300))
