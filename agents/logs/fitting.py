"""``fit_model``: from a robot's logs to a model of its dynamics."""

from collections.abc import Sequence

import numpy as np

from motorlearn.agents.dynamics.catalogue import MODELS, make_arm_model
from motorlearn.agents.dynamics.motion import MotionModel
from motorlearn.agents.dynamics.rigid_algebra import MAX_JOINTS
from motorlearn.agents.dynamics.rigid_series import LONGEST_SERIES
from motorlearn.agents.logs.checks import check_determined, check_enough, check_predicts
from motorlearn.agents.logs.cleaning import (
    Motion,
    Windows,
    choose_cutoff,
    coasting_errors,
    smooth_all,
    split,
    windows,
)
from motorlearn.agents.logs.drive import Drive
from motorlearn.agents.logs.identification import (
    Identification,
    moving,
    rigid_model,
    seems_in_degrees,
    trust,
)
from motorlearn.agents.logs.model import FittedModel
from motorlearn.agents.logs.reading import Columns, Source, read_logs
from motorlearn.arrays import Array, Indices, Mask
from motorlearn.kernel import one_thread
from motorlearn.options import check_choice, check_count, check_number

WINDOW = 0.2  # seconds of prediction that a model is fitted to
MOST_WINDOWS = 500
MOST_STEPS = 4000  # that a model is fitted to
KEPT_STEPS = 1000  # that it keeps, to start an agent off
PASSIVE = (None, "", "-")


def fit_model(
    logs: Source | Sequence[Source],
    *,
    angles: str | Sequence[str],
    torques: str | Sequence[str | None],
    time: str = "time",
    model: str = "lagrangian",
    dt: float = 0.01,
    cutoff: float | None = None,
    time_unit: str | None = None,
    angle_unit: str | None = None,
    max_doubt: float = 0.15,
) -> FittedModel:
    """Fit the dynamics of a chain of revolute joints to logs of its motion.

    Args:
        logs: One run or several, each a CSV file or a table such as a dict or a DataFrame.
        angles: The column of each joint's angle, from the base out, each measured from the link
            before. Names may come in one string, with commas between.
        torques: The column of each joint's torque, with "-" or None for a passive joint.
        time: The column of times, which are numbers or clock times.
        model: "lagrangian", "hyperbf" or "lwr".
        dt: The model's step in seconds.
        cutoff: The smoothing filter's, in Hz. By default, chosen from the motion's spectrum.
        time_unit: "s", "ms", "us", "ns", "min" or "days". By default, the header's, or seconds.
        angle_unit: "rad", "mrad", "deg" or "rev". By default, the header's, or radians.
        max_doubt: The most standard error to accept in a torque's effect, as a share of it.
    """
    joints, motors = _names(angles), _names(torques)
    if len(motors) != len(joints) or not all(joints) or not any(motors):
        raise ValueError(
            f"Name an angle and a torque for each joint, with '-' as the torque of a passive one "
            f"and at least one driven; there are {len(joints)} angles and {len(motors)} torques."
        )
    driven = tuple(joint for joint, name in enumerate(motors) if name)
    columns = Columns(time, joints, tuple(filter(None, motors)), time_unit, angle_unit)
    dt = check_number("dt", dt, 1e-3, 0.1)
    max_doubt = check_number("max_doubt", max_doubt, 0, above=True)
    check_choice("model", model, MODELS)
    check_count("The number of joints", len(joints), 1, MAX_JOINTS)
    if cutoff is not None:
        cutoff = check_number("cutoff", cutoff, 0.1)

    stretches = [part for log in read_logs(logs, columns) for part in split(log, dt)]
    cutoff = cutoff or choose_cutoff(stretches, dt)
    motions = smooth_all(stretches, dt, cutoff)
    check_enough(motions, columns)
    # A trial model may diverge, and is then turned down.
    with one_thread(), np.errstate(over="ignore", invalid="ignore"):
        return _fit(model, motions, columns, driven, dt, cutoff, max_doubt)


def _names(names: str | Sequence[str | None]) -> tuple[str, ...]:
    listed = [name.strip() for name in names.split(",")] if isinstance(names, str) else names
    return tuple("" if name in PASSIVE else str(name) for name in listed)


def _fit(
    name: str,
    motions: list[Motion],
    columns: Columns,
    driven: tuple[int, ...],
    dt: float,
    cutoff: float,
    max_doubt: float,
) -> FittedModel:
    """Whatever the model, a rigid-body fit finds the pushes, the zeros and the drive's losses."""
    joints, logs = len(columns.angles), {motion.log: motion.name for motion in motions}
    owners = np.searchsorted(list(logs), [motion.log for motion in motions])
    firsts = np.cumsum([0, *(len(motion.torques) for motion in motions)])
    long, fitted_to = _windows(motions, dt)
    states, torques, next_states, places = _steps(motions, min(MOST_STEPS, 15_000 // joints))
    if not columns.angle_unit and seems_in_degrees(states, torques, next_states, driven, dt):
        raise ValueError(
            "The angles make far more sense as degrees than as radians: give their unit "
            "(--angle-unit)."
        )
    rigid = Identification(fitted_to, owners[fitted_to.motion], len(logs), driven, dt)
    rigid.fit(states, torques, next_states)

    own = owners[np.searchsorted(firsts, places, side="right") - 1]
    states, next_states = (rigid.corrected(x, own) for x in (states, next_states))
    long = long._replace(states=rigid.corrected(long.states, owners[long.motion, None]))
    trusted = rigid.trusted(states, torques, next_states)
    weights, seconds = trusted * moving(states), float(firsts[-1] * dt)
    # Smoothing leaves about one independent measurement in each cycle of the cutoff.
    doubt = rigid.doubt(states, torques, next_states, weights, min(len(states), cutoff * seconds))
    check_determined(doubt, columns, max_doubt)

    steps = states, rigid.drive.deliver(states, torques), next_states, weights
    learned = _learn(name, rigid, steps, *_hold_out(places, long, firsts))
    check_predicts(name, _errors(learned, rigid.drive, long), coasting_errors(long, dt), False)
    sound = np.flatnonzero(weights > 0.25 * np.median(weights) + 0.1 * weights.max())
    kept = np.unique(sound[np.linspace(0, len(sound) - 1, KEPT_STEPS).astype(int)])
    summary = {
        "logs": list(logs.values()),
        "stretches": len(motions),
        "seconds": seconds,
        "disturbed": float(np.average(trusted < 0.25, weights=moving(states))),
        "offsets": rigid.offsets,
        "doubt": doubt,
    }
    transitions = states[kept], torques[kept], next_states[kept]
    limits = np.max([np.abs(motion.torques).max(axis=0) for motion in motions], axis=0)
    return FittedModel(name, learned, rigid.drive, columns, cutoff, transitions, limits, summary)


def _windows(motions: list[Motion], dt: float) -> tuple[Windows, Windows]:
    """Those that a model is judged on, and those that rigid links are fitted to."""
    lengths = [len(motion.torques) for motion in motions]
    typical = np.quantile(lengths, 0.5, weights=lengths, method="inverted_cdf")
    length = max(min(round(WINDOW / dt), int(typical) // 2), 1)
    long = windows(motions, length, max(length // 4, 1), min(MOST_WINDOWS, 20_000 // length))
    if long.states.shape[2] <= 2 * LONGEST_SERIES:
        return long, long
    # A long chain's many numbers need many windows, which are short so as to cost no more.
    short = max(length // 6, 1)
    return long, windows(motions, short, short, min(3 * MOST_WINDOWS, 15_000 // short))


def _steps(motions: list[Motion], most: int) -> tuple[Array, Array, Array, Indices]:
    """At most this many steps in order, few of them at rest, and their places among all."""
    states = np.concatenate([motion.states[:-1] for motion in motions])
    keys = np.random.default_rng(0).exponential(size=len(states)) / moving(states)
    chosen = np.sort(np.argsort(keys)[:most])
    return (
        states[chosen],
        np.concatenate([motion.torques for motion in motions])[chosen],
        np.concatenate([motion.states[1:] for motion in motions])[chosen],
        chosen,
    )


def _hold_out(places: Indices, data: Windows, firsts: Indices) -> tuple[Mask, Windows]:
    """Which steps are outside every third block of the motions, and the windows inside those."""
    block, starts = max((places[-1] + 1) // 6, 1), firsts[data.motion] + data.start
    ends = starts + data.torques.shape[1] - 1
    unseen = (starts // block % 3 == 1) & (ends // block == starts // block)
    return places // block % 3 != 1, Windows(*(part[unseen] for part in data))


def _learn(
    name: str,
    rigid: Identification,
    steps: tuple[Array, Array, Array, Array],
    seen: Mask,
    unseen: Windows,
) -> MotionModel:
    """The model, once a trial fit to the ``seen`` steps has earned it on the ``unseen`` windows."""
    shape, drive = (rigid.joints, rigid.drive.driven, rigid.model.form.dt), rigid.drive
    lagrangian = name == "lagrangian"

    def unfitted() -> MotionModel:
        return rigid_model(*shape, network=True)[1] if lagrangian else make_arm_model(name, *shape)

    if lagrangian and (rigid.joints > LONGEST_SERIES or not len(unseen.start)):
        return rigid.model
    if len(unseen.start):
        states, torques, next_states, weights = (x[seen] for x in steps)
        trial = unfitted().fit(states, torques, next_states, weights)
        errors, coasting = _errors(trial, drive, unseen), coasting_errors(unseen, trial.form.dt)
        if not lagrangian:
            check_predicts(name, errors, coasting, held_out=True)
        elif not _network_helps(errors, _errors(rigid.model, drive, unseen), coasting, unseen):
            return rigid.model
    return unfitted().fit(*steps)


def _network_helps(errors: Array, without: Array, coasting: Array, data: Windows) -> bool:
    """Whether a residual network halves an error that matters, as it does for a spring."""
    base = moving(data.states).mean(axis=1)
    aided, rigid = (
        np.average((x**2).sum(axis=1), weights=base * trust(x, 0 * x, base))
        for x in (errors, without)
    )
    return bool(rigid > 4 * aided and rigid > 0.01**2 * np.mean(coasting**2))


def _errors(model: MotionModel, drive: Drive, data: Windows) -> Array:
    """The errors of angle at the windows' ends."""
    ends = drive.simulate(model.dynamics(), data.states[:, 0], data.torques)[:, -1]
    errors: Array = np.nan_to_num(ends - data.states[:, -1], nan=1e3)[:, : model.form.angles]
    return errors.clip(-1e3, 1e3)
