"""``fit_model``: from a robot's logs to a model of its dynamics."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from motorlearn.agents.dynamics.catalogue import MODELS
from motorlearn.agents.dynamics.rigid_algebra import MAX_JOINTS
from motorlearn.agents.dynamics.rigid_series import LONGEST_SERIES
from motorlearn.agents.logs import checks, units
from motorlearn.agents.logs import columns as naming
from motorlearn.agents.logs.candidates import (
    Fit,
    as_network,
    fit_to_motion,
    fit_to_torques,
    with_residual,
)
from motorlearn.agents.logs.cleaning import choose_cutoff, smooth_all, split
from motorlearn.agents.logs.columns import Columns, listed, select
from motorlearn.agents.logs.evidence import Evidence
from motorlearn.agents.logs.geometry import Geometry, match_joints, read_geometry
from motorlearn.agents.logs.identification import moving, seems_in_degrees
from motorlearn.agents.logs.model import FittedModel
from motorlearn.agents.logs.reading import Log, Run, Sources, open_runs, read_runs, resolved
from motorlearn.arrays import Data
from motorlearn.files import PathLike
from motorlearn.kernel import one_thread
from motorlearn.options import check_choice, check_flag, check_number

Names: TypeAlias = str | int | Sequence[str | int | None]

KEPT_STEPS = 1000  # that a model keeps, to start an agent off
CLOSE = 0.02  # of the torques. A short arm that errs by less needs no other kind of fit.
BETTER = 0.6  # of its errors, which another kind must then come under


class _LoggedArm(NamedTuple):
    logs: list[Log]
    columns: Columns
    left_out: dict[str, str]  # why, by the joint's label
    geometry: Geometry | None


def fit_model(
    logs: Sources | None = None,
    *,
    angles: Names | ArrayLike | None = None,
    torques: Names | ArrayLike | None = None,
    time: str | int | ArrayLike = "time",
    torque_logs: Sources | None = None,
    rate: float | None = None,
    topic: str | None = None,
    sliding: Names | None = None,
    gear_ratios: str | ArrayLike | None = None,
    torque_constants: str | ArrayLike | None = None,
    currents: bool = False,
    geometry: PathLike | None = None,
    model: str = "lagrangian",
    dt: float = 0.01,
    cutoff: float | None = None,
    time_unit: str | None = None,
    angle_unit: str | None = None,
    torque_unit: str | None = None,
    max_doubt: float = 0.15,
) -> FittedModel:
    """Fit the dynamics of a chain of joints to logs of its motion.

    Args:
        logs: One run or several, each a CSV or NumPy file, a ROS bag, an array, or a table such as
            a dict or a DataFrame. With none, ``angles``, ``torques`` and ``time`` are the arrays.
        angles: The joints' columns from the base out, each measured from the link before: names,
            numbers from 1, ranges such as "2-8" or patterns such as "q*". They may come in one
            string, with commas between.
        torques: The torques' columns, with "-" or None for a passive joint.
        time: The column of times, which are numbers or clock times.
        torque_logs: Where each run's torques are, if they are apart. Then ``angles`` and
            ``torques`` are by default every column but the time.
        rate: Rows a second, for logs with no times.
        topic: The JointState topic, if a bag has several.
        sliding: The joints that slide, by their angles' names or their numbers from 1.
        gear_ratios: For logs of the motors: each one's turn for a turn of its joint; or the matrix
            N for which they turn by N·q; or text such as "32,45,32,3:2=32", in which motor 3 also
            turns 32 times with joint 2.
        torque_constants: What the torques' columns are multiplied by, such as N·m/A.
        currents: Whether each torque's column has an unknown scale of its own.
        geometry: A URDF of the arm.
        model: "lagrangian", "hyperbf" or "lwr".
        dt: The model's step in seconds.
        cutoff: The smoothing filter's, in Hz. By default, chosen from the motion's spectrum.
        time_unit, angle_unit, torque_unit: Such as "ms", "deg" and "Ncm". By default, the
            header's, or else SI.
        max_doubt: The most standard error to accept in the effect of a torque that only follows a
            short arm's motion, as a share of it.
    """
    dt = check_number("dt", dt, 1e-3, 0.1)
    max_doubt = check_number("max_doubt", max_doubt, 0, above=True)
    check_choice("model", model, MODELS)
    if cutoff is not None:
        cutoff = check_number("cutoff", cutoff, 0.1)
    if logs is None:
        logs = _as_table(time, angles, torques)
        time, angles, torques = "time", "angles", "torques"
    joints, motors = (() if names is None else listed(names) for names in (angles, torques))
    columns = Columns(
        str(time), joints, motors, time_unit, angle_unit, torque_unit, rate=rate, topic=topic
    )
    runs = open_runs(logs, torque_logs, columns)
    columns = _described(columns, runs[0], sliding, gear_ratios, torque_constants)
    arm = _read_arm(runs, columns, geometry)
    del runs  # The tables may be large.
    in_amperes = "A" in arm.logs[0].torque_units and torque_constants is None
    currents = check_flag("currents", currents) or in_amperes

    stretches = [part for log in arm.logs for part in split(log, dt)]
    cutoff = cutoff or choose_cutoff(stretches, dt)
    checks.check_enough(motions := smooth_all(stretches, dt, cutoff))
    # A trial model may diverge, and is then turned down.
    with one_thread(), np.errstate(all="ignore"):
        evidence = Evidence(motions, dt)
        fit = _fit(model, evidence, arm.columns, cutoff, currents, arm.geometry, max_doubt)
        return _finished(model, fit, arm, cutoff)


def _read_arm(runs: list[Run], columns: Columns, urdf: PathLike | None) -> _LoggedArm:
    """Leave out the joints that show nothing. In a geometry, they are locked where they were."""
    if urdf is not None:
        text = Path(urdf).read_bytes()
        names = match_joints(text, columns.angles)
        slides = np.flatnonzero(read_geometry(text, names, {}).sliding)
        columns = dataclasses.replace(columns, sliding=tuple(slides.tolist()))
    logs = read_runs(runs, columns)
    idle, postures = checks.idle_joints(logs, columns), np.median(logs[0].angles, axis=0)
    if idle:
        columns = dataclasses.replace(columns, left_out=tuple(idle))
        logs = read_runs(runs, columns)
    if len(columns.kept) > MAX_JOINTS:
        raise ValueError(
            f"A model's joints must be at most {MAX_JOINTS}, and these are {len(columns.kept)}: "
            f"{', '.join(columns.joints[:20])}. Name fewer (--angles, --torques)."
        )
    geometry = None
    if urdf is not None:
        held = {names[joint]: float(postures[joint]) for joint in idle}
        geometry = read_geometry(text, tuple(names[joint] for joint in columns.kept), held)
    left_out = {columns.angles[joint]: reason for joint, reason in idle.items()}
    return _LoggedArm(logs, columns, left_out, geometry)


def _as_table(time: Any, angles: Any, torques: Any) -> Data:
    table = {"angles": angles, "torques": torques}
    if not isinstance(time, str):
        table["time"] = time
    shapes = {name: np.shape(values) for name, values in table.items()}
    if not all(shapes.values()) or len({shape[0] for shape in shapes.values()}) > 1:
        raise ValueError(f"With no logs, give arrays that have a row for each time, not {shapes}.")
    return table


def _described(columns: Columns, run: Run, sliding: Any, gears: Any, constants: Any) -> Columns:
    """The columns as the first run has them, with what the options say of each joint."""
    if run.angles.shared and not columns.angles:  # A bag lists them in any order.
        raise ValueError(
            "Name the bag's joints from the base out (--angles). It has "
            f"{', '.join(run.angles.cells.columns[1:])}."
        )
    columns = resolved(columns, run)
    labels, joints = list(run.angles.cells), len(columns.angles)
    own = [labels[select(labels, name, "")[0]] for name in columns.angles]
    slides = {j for j, label in enumerate(own) if units.unit_in(label, units.LENGTH_UNITS)}
    for name in () if sliding is None else listed(sliding):
        # Numbers count joints here, even where the columns are numbered.
        named = [f"joint {label}" if label.isdigit() else label for label in own]
        slides |= {*select(named, name, "The sliding joints must be among the angles")}
    return dataclasses.replace(
        columns,
        sliding=tuple(sorted(slides)),
        gears=None if gears is None else naming.gear_matrix(gears, joints),
        torque_constants=(
            None if constants is None else naming.torque_constants(constants, len(columns.torques))
        ),
    )


def _fit(
    name: str,
    logs: Evidence,
    columns: Columns,
    cutoff: float,
    currents: bool,
    geometry: Geometry | None,
    max_doubt: float,
) -> Fit:
    """Whatever the model, a rigid-body fit finds the timing, the pushes and the zeros."""
    driven, sliding = columns.driven, bool({*columns.sliding} & {*columns.kept})
    all_driven, geared = len(driven) == logs.joints, sliding or geometry is not None
    if geared and not (all_driven and name == "lagrangian"):
        raise ValueError(
            "Sliding joints and a geometry need the lagrangian model, and a torque at every joint."
        )
    if not (columns.angle_unit or sliding) and seems_in_degrees(*logs.steps, driven, logs.dt):
        raise ValueError(
            "The angles make far more sense as degrees than as radians: give their unit "
            "(--angle-unit), or if they are the motors', --gear-ratios."
        )
    to_torques = partial(
        fit_to_torques, columns=columns, cutoff=cutoff, currents=currents, geometry=geometry
    )
    if all_driven and (geared or currents or len(columns.shafts) or logs.joints > LONGEST_SERIES):
        fit = to_torques(logs)
    else:
        fit = fit_to_motion(logs, driven, cutoff)
        checks.check_determined(fit, columns, max_doubt)
        if all_driven and (fit.held_out.torque > CLOSE * logs.samples.torques.std(axis=0)).any():
            rival = to_torques(logs)
            fit = rival if _is_better(rival, fit, driven) else fit
    if all_driven:
        checks.check_order(fit, logs, columns, to_torques)
    fit = with_residual(fit) if name == "lagrangian" else as_network(name, fit, driven)
    checks.check_predicts(name, fit, columns)
    return fit


def _is_better(rival: Fit, fit: Fit, driven: tuple[int, ...]) -> bool:
    """Whether it alone would pass, or errs clearly less on torques and no more on motion."""
    rival_fails, fit_fails = (
        checks.failures(x.held_out, x.evidence, driven, rigid=True).any() for x in (rival, fit)
    )
    if rival_fails != fit_fails:
        return bool(fit_fails)
    ours, theirs = rival.held_out, fit.held_out
    torque, motion = (
        np.log(x).mean() for x in (ours.torque / theirs.torque, ours.motion / theirs.motion)
    )
    simulates = (theirs.motion < checks.MOST_MOTION_ERROR).all()  # Or else only torques count.
    return bool(torque < np.log(BETTER) and (motion < 0 or not simulates))


def _finished(name: str, fit: Fit, arm: _LoggedArm, cutoff: float) -> FittedModel:
    logs, trusted = fit.evidence, fit.trust()
    active = moving(logs.steps[0])
    weights = trusted * active
    sound = np.flatnonzero(weights > 0.25 * np.median(weights) + 0.1 * weights.max())
    kept = np.unique(sound[np.linspace(0, len(sound) - 1, KEPT_STEPS).astype(int)])
    summary = {
        "logs": list({motion.log: motion.name for motion in logs.motions}.values()),
        "stretches": len(logs.motions),
        "seconds": logs.seconds,
        "disturbed": float(np.average(trusted < 0.25, weights=active)),
        "offsets": fit.offsets,
        "doubt": fit.doubt,
        "torque_errors": fit.held_out.whole,
        "motion_errors": fit.held_out.motion,
        "left_out": arm.left_out,
        "reversed": [arm.columns.joints[joint] for joint in fit.reversed],
        "in_si": fit.in_si,
    }
    states, torques, next_states = (x[kept] for x in logs.steps)
    limits = np.max([np.abs(motion.torques).max(axis=0) for motion in logs.motions], axis=0)
    transitions, geometry = (states, torques, next_states), arm.geometry and arm.geometry.to_data()
    return FittedModel(
        name, fit.plant, fit.timing, arm.columns, cutoff, transitions, limits, summary, geometry
    )
