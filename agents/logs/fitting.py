"""``fit_model``: from a robot's logs to a model of its dynamics."""

from collections.abc import Sequence

import numpy as np

from motorlearn.agents.logs.cleaning import (
    Motion,
    choose_cutoff,
    smooth_all,
    split,
    windows,
)
from motorlearn.agents.logs.identification import Identification, moving, seems_in_degrees, trust
from motorlearn.agents.logs.model import FittedModel
from motorlearn.agents.logs.reading import Columns, Source, read_logs
from motorlearn.agents.models.arm_models import ArmModel, make_arm_model
from motorlearn.arrays import Array, Indices
from motorlearn.kernel import one_thread
from motorlearn.options import check_number

WINDOW = 0.2  # seconds of prediction that a model is fitted to
MOST_WINDOWS = 500
MOST_STEPS = 4000  # that a model is fitted to
KEPT_STEPS = 1000  # that it keeps, to start an agent off
LEAST_STEPS = 30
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
        time_unit: "s", "ms", "us", "ns" or "days". By default, the header's unit, or seconds.
        angle_unit: "rad" or "deg". By default, the header's unit, or else radians.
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
    learner = make_arm_model(model, len(joints), driven, dt)
    if cutoff is not None:
        cutoff = check_number("cutoff", cutoff, 0.1)

    stretches = [part for log in read_logs(logs, columns) for part in split(log, dt)]
    cutoff = cutoff or choose_cutoff(stretches)
    motions = smooth_all(stretches, dt, cutoff)
    _check_enough(motions, columns)
    # A trial model may diverge, and is then turned down.
    with one_thread(), np.errstate(over="ignore", invalid="ignore"):
        return _fit(model, learner, motions, columns, driven, cutoff)


def _names(names: str | Sequence[str | None]) -> tuple[str, ...]:
    listed = [name.strip() for name in names.split(",")] if isinstance(names, str) else names
    return tuple("" if name in PASSIVE else str(name) for name in listed)


def _check_enough(motions: list[Motion], columns: Columns) -> None:
    if (steps := sum(len(motion.torques) for motion in motions)) < LEAST_STEPS:
        raise ValueError(
            f"The logs give {steps} steps of dt, away from their ends and gaps, and a fit needs "
            f"{LEAST_STEPS}. Record longer runs."
        )
    for joint, name in enumerate(columns.angles):
        if max(np.ptp(motion.states[:, joint]) for motion in motions) < 1e-6:
            raise ValueError(f"The angle {name!r} never changes, so leave that joint out.")
    for motor, name in enumerate(columns.torques):
        if not any(motion.torques[:, motor].any() for motion in motions):
            raise ValueError(
                f"The torque {name!r} is always 0, so its effect cannot be learned. Give a passive "
                "joint's torque as '-'."
            )


def _fit(
    name: str,
    learner: ArmModel,
    motions: list[Motion],
    columns: Columns,
    driven: tuple[int, ...],
    cutoff: float,
) -> FittedModel:
    """Whatever the model, a rigid-body fit finds the pushes, the zeros and the drive's losses."""
    dt, joints = learner.dt, learner.joints
    logs, owners = np.unique([motion.log for motion in motions], return_inverse=True)
    lengths = [len(motion.torques) for motion in motions]
    typical = np.quantile(lengths, 0.5, weights=lengths, method="inverted_cdf")
    length = max(min(round(WINDOW / dt), int(typical) // 2), 1)
    # Long chains have many terms, and long windows many steps.
    most = min(MOST_WINDOWS, 20_000 // length, 1600 // joints)
    long = windows(motions, length, max(length // 4, 1), most)
    states, torques, next_states, places = _steps(motions, min(MOST_STEPS, 40_000 // joints**2))
    firsts = np.cumsum([0, *lengths])
    motion = np.searchsorted(firsts, places, side="right") - 1

    if not columns.angle_unit and seems_in_degrees(states, torques, next_states, driven, dt):
        raise ValueError(
            "The angles make far more sense as degrees than as radians: give their unit "
            "(--angle-unit)."
        )
    rigid = Identification(long, owners[long.motion], len(logs), driven, dt)
    rigid.fit(states, torques, next_states)
    states, next_states = (rigid.corrected(x, owners[motion]) for x in (states, next_states))
    trusted = rigid.trusted(states, torques, next_states)
    weights = trusted * moving(states)
    steps = states, rigid.drive.deliver(states, torques), next_states, weights
    if name != "lagrangian" or _network_helps(
        rigid, steps, places, firsts[long.motion] + long.start
    ):
        learner.fit(*steps)
    else:
        learner.restore(rigid.model.to_data())

    sound = np.flatnonzero(weights > 0.25 * np.median(weights) + 0.1 * weights.max())
    kept = np.unique(sound[np.linspace(0, len(sound) - 1, KEPT_STEPS).astype(int)])
    fitted = FittedModel(
        name,
        learner,
        rigid.drive,
        columns,
        cutoff,
        (states[kept], torques[kept], next_states[kept]),
        np.max([np.abs(motion.torques).max(axis=0) for motion in motions], axis=0),
        {
            "logs": [next(m.name for m in motions if m.log == log) for log in logs],
            "stretches": len(motions),
            "seconds": sum(lengths) * dt,
            "disturbed": float(np.average(trusted < 0.25, weights=moving(states))),
            "offsets": rigid.offsets,
        },
    )
    misses = fitted.simulate(long.states[:, 0], long.torques)[:, -1] - long.states[:, -1]
    if np.mean((np.abs(misses[:, :joints]) < np.pi).all(axis=1)) < 0.9:
        raise ValueError(
            f"The {name} model diverges on the logs that it was fitted to. Try a smaller dt, "
            "another model, or fewer joints at a time."
        )
    return fitted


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


def _network_helps(
    rigid: Identification, steps: tuple[Array, ...], places: Indices, starts: Indices
) -> bool:
    """Whether a residual network halves the error on motion that it has not seen.

    It does for a spring or a cable. ``places`` and ``starts`` count the steps and the windows'
    first steps through all the motions, of which every third block is held out.
    """
    data, block = rigid.data, max((places[-1] + 1) // 6, 1)
    seen, ends = places // block % 3 != 1, starts + data.torques.shape[1] - 1
    unseen = (starts // block % 3 == 1) & (ends // block == starts // block)
    if not unseen.any():
        return False
    full = make_arm_model("lagrangian", rigid.joints, rigid.drive.driven, rigid.model.dt)
    states, torques, next_states, weights = (x[seen] for x in steps)
    full.fit(states, torques, next_states, weights)
    first, last = (rigid.corrected(data.states[:, k], rigid.owners)[unseen] for k in (0, -1))
    base, scores = moving(data.states).mean(axis=1)[unseen], []
    for model in (full, rigid.model):
        errors = rigid.drive.simulate(model.dynamics(), first, data.torques[unseen])[:, -1] - last
        errors = np.nan_to_num(errors[:, : rigid.joints], nan=1e3)
        scores.append(
            np.average((errors**2).sum(axis=1), weights=base * trust(errors, 0 * errors, base))
        )
    return bool(scores[0] < scores[1] / 4)
