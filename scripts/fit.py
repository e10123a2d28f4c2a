"""``motorlearn fit``. Whatever is slow to import is imported once the command runs."""

from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from motorlearn.options import check_choice, check_number
from motorlearn.scripts import arguments
from motorlearn.scripts.tables import print_table

if TYPE_CHECKING:
    from motorlearn.agents.logs.model import FittedModel
    from motorlearn.agents.logs.report import Report

_LOG = click.Path(exists=True, path_type=Path)  # A ROS 2 bag is a folder.
_OUTPUT = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("logs", nargs=-1, required=True, type=_LOG)
@click.option("--time", default="time", show_default=True, help="The column of times.")
@click.option("--rate", type=float, help="Rows a second, in place of a column of times.")
@click.option("--angles", help="The joints' columns, base first: q1,q2 or 2-8 or 'q*'.")
@click.option("--torques", help="The torques' columns, with - for a passive joint.")
@click.option(
    "--torque-log", "torque_logs", multiple=True, type=_LOG, help="Each log's torques, if apart."
)
@click.option("--topic", help="The JointState topic, if a bag has several.")
@click.option("--sliding", help="The joints that slide, by name or by number from 1.")
@click.option("--gear-ratios", help="For logs of the motors: 32,45,32, and couplings as 3:2=32.")
@click.option("--torque-constants", help="What the torques' columns are multiplied by.")
@click.option("--currents", is_flag=True, help="Each torque's column has an unknown scale.")
@click.option("--geometry", type=click.Path(exists=True, dir_okay=False), help="The arm's URDF.")
@click.option("--model", default="lagrangian", show_default=True, help="Or hyperbf, or lwr.")
@click.option("--dt", default=0.01, show_default=True, help="The model's step in seconds.")
@click.option("--cutoff", type=float, help="The smoothing's, in Hz. [default: from the motion]")
@click.option("--time-unit", help="s, ms, us, ns, min or days. [default: the header's, or s]")
@click.option("--angle-unit", help="rad, mrad, deg or rev. [default: the header's, or rad]")
@click.option("--torque-unit", help="Nm, Ncm, mNm, A, mA and others. [default: the header's]")
@click.option(
    "--max-doubt", default=0.15, show_default=True, help="Of a torque's effect, as a share."
)
@click.option("--test", "tests", multiple=True, type=_LOG, help="A held-out log. May be repeated.")
@click.option(
    "--test-torque-log", "test_torques", multiple=True, type=_LOG, help="Each test's torques."
)
@click.option("--horizon", default=0.2, show_default=True, help="Seconds to predict in the test.")
@click.option("--out", required=True, type=_OUTPUT, help="The model's file, such as rig.npz.")
@click.option("--plot", type=_OUTPUT, help="The plot's file. [default: --out, as .png]")
@click.option("--out-urdf", type=_OUTPUT, help="Write --geometry here, with the fitted inertias.")
@click.option("--overwrite", is_flag=True, help="Replace the files that it writes if they exist.")
@arguments.markdown
def fit(
    logs: tuple[Path, ...],
    torque_logs: tuple[Path, ...],
    tests: tuple[Path, ...],
    test_torques: tuple[Path, ...],
    horizon: float,
    out: Path,
    plot: Path | None,
    out_urdf: Path | None,
    overwrite: bool,
    markdown: bool,
    **options: Any,
) -> None:
    """Fit a model of the dynamics to a robot's logs, and report how well it predicts.

    LOGS are CSV files, NumPy files or ROS bags of time, angles and torques, one run in each.
    """
    from motorlearn.agents.logs.fitting import fit_model

    plot = plot or out.with_suffix(".png")
    check_choice("plot format", plot.suffix.lower(), (".png", ".pdf", ".svg"))
    dt = check_number("--dt", options["dt"], 0, above=True)
    check_number("--horizon", horizon, dt, 10_000 * dt)
    if out_urdf and not options["geometry"]:
        raise ValueError("--out-urdf needs --geometry, the URDF to write the fit into.")
    if len(test_torques) != len(tests) * bool(torque_logs):
        raise ValueError("Give a --test-torque-log for each --test, if there is a --torque-log.")
    outputs = [path for path in (out, plot, out_urdf) if path]
    _check_files(logs + torque_logs, tests + test_torques, options["geometry"], outputs, overwrite)

    model = fit_model(logs, torque_logs=torque_logs, **options)
    report = model.test(tests or logs, horizon, test_torques if tests else torque_logs)
    model.save(out)
    click.echo("\n".join(_describe(model)) + "\n")
    kind = "held-out logs" if tests else "logs that it was fitted to (hold one out with --test)"
    header = ("Torque", "RMS", "Error", "Share", "In held-out parts of the fitted logs")
    print_table(f"RMS torque error in the {kind}", header, _torque_rows(model, report), markdown)
    header = ("Joint", *(f"After {report.times[k]:.3g} s" for k in _shown_steps(report)))  # type: ignore[assignment]
    title = f"RMS angle error in rad, from {len(report.predicted):,} starts in the same logs"
    print_table(title, (*header, "Constant speed"), _motion_rows(report), markdown)
    for caution in _cautions(model, report):
        click.echo(caution)
    report.plot(plot)
    click.echo(f"Wrote {out} and {plot}.", err=True)
    if out_urdf:
        model.save_urdf(out_urdf)
        click.echo(f"Wrote {out_urdf}.", err=True)


def _check_files(
    logs: tuple[Path, ...],
    tests: tuple[Path, ...],
    geometry: str | None,
    outputs: list[Path],
    overwrite: bool,
) -> None:
    for first, second in combinations(outputs, 2):
        if first.resolve() == second.resolve():
            raise ValueError(f"Two of the files to write cannot both be {first}.")
    for test in tests:
        if any(map(test.samefile, logs)):
            raise ValueError(f"{test} is among the logs to fit, so it is not held out.")
    for output in filter(Path.exists, outputs):
        if any(map(output.samefile, logs + tests)):
            raise ValueError(f"{output} is one of the logs: choose another name.")
        if geometry and output.samefile(geometry):
            raise ValueError(f"{output} is the geometry: choose another name.")
        if not overwrite:
            raise ValueError(f"{output} exists: choose another name, or pass --overwrite.")


def _describe(model: "FittedModel") -> Iterator[str]:
    summary, motors = model.summary, np.array(model.columns.motors)
    yield (
        f"Fitted {model.name} to {summary['seconds']:,.1f} s of motion, smoothed at "
        f"{model.cutoff:g} Hz. Unbroken stretches: {summary['stretches']:,}. "
        f"Set aside as disturbed: {summary['disturbed']:.0%}."
    )
    for name, reason in summary["left_out"].items():
        yield f"Left out the joint {name!r}: {reason}."
    if model.late:
        yield f"The torques are logged {1e3 * model.late:.1f} ms after they act."
    elif model.delay or model.lag:
        delay, lag = 1e3 * model.delay, 1e3 * model.lag
        yield f"The motors' delay is {delay:.1f} ms, and their lag {lag:.1f} ms."
    else:
        yield "The logs show no delay or lag."
    for name in motors[model.gains < 0].tolist():
        yield f"The torque {name!r} has the opposite sign to its joint."
    if not summary["in_si"]:
        gains = ", ".join(f"{gain:.3g}" for gain in abs(model.gains))
        yield f"A unit in each torque's column has the relative effect {gains}."
    for name in summary["reversed"]:
        yield f"The joint {name!r} fits better turning the other way from the geometry's."
    for log, offsets in zip(summary["logs"], summary["offsets"], strict=True):
        if abs(offsets).max() >= 0.005:
            yield f"The angles of {log} read off by {', '.join(f'{-x:+.3f}' for x in offsets)} rad."


def _torque_rows(model: "FittedModel", report: "Report") -> Iterator[list[str]]:
    table = np.array([report.torque_sizes, report.torque_errors, model.summary["torque_errors"]])
    rows = [*table.T, np.sqrt(np.mean(table**2, axis=1))]
    for name, (size, error, unseen) in zip((*model.columns.motors, "Pooled"), rows, strict=True):
        share = f"{error / size:.1%}" if size else ""
        yield [name, f"{size:#.3g}", f"{error:#.3g}", share, f"{unseen:#.3g}"]


def _shown_steps(report: "Report") -> list[int]:
    return sorted({-(-(len(report.times) - 1) // parts) for parts in (4, 2, 1)})


def _motion_rows(report: "Report") -> Iterator[list[str]]:
    table = np.vstack([report.errors[_shown_steps(report)], report.constant_speed_errors[-1]])
    rows = [*table.T, np.sqrt(np.mean(table**2, axis=1))]
    for name, row in zip((*report.angles, "Pooled"), rows, strict=True):
        yield [name, *(f"{error:#.3g}" for error in row)]


def _cautions(model: "FittedModel", report: "Report") -> Iterator[str]:
    worse = np.array(report.angles)[~(report.errors[-1] <= report.constant_speed_errors[-1])]
    if report.outside > 0.1:
        yield (
            f"{report.outside:.0%} of the starts are far from the fitted logs, and {model.name} "
            "holds only near them."
        )
    if len(worse):
        yield f"It predicts the motion worse than constant speed does at: {', '.join(worse)}."
    unsure = np.array(model.columns.motors)[model.summary["doubt"] > 0.15]
    if len(unsure):
        yield (
            "The logs fix inertia to no better than 15%, which faster motion would improve, for: "
            f"{', '.join(unsure)}."
        )
