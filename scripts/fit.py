"""``motorlearn fit``. Whatever is slow to import is imported once the command runs."""

from collections.abc import Iterator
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

_LOG = click.Path(exists=True, dir_okay=False, path_type=Path)
_OUTPUT = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("logs", nargs=-1, required=True, type=_LOG)
@click.option("--time", default="time", show_default=True, help="The column of times.")
@click.option("--angles", required=True, help="Each joint's column, base first, with commas.")
@click.option("--torques", required=True, help="Each joint's column, or - for a passive joint.")
@click.option("--model", default="lagrangian", show_default=True, help="Or hyperbf, or lwr.")
@click.option("--dt", default=0.01, show_default=True, help="The model's step in seconds.")
@click.option("--cutoff", type=float, help="The smoothing's, in Hz. [default: from the motion]")
@click.option("--time-unit", help="s, ms, us, ns, min or days. [default: the header's, or s]")
@click.option("--angle-unit", help="rad, mrad, deg or rev. [default: the header's, or rad]")
@click.option(
    "--max-doubt", default=0.15, show_default=True, help="Of a torque's effect, as a share."
)
@click.option("--test", "tests", multiple=True, type=_LOG, help="A held-out log. May be repeated.")
@click.option("--horizon", default=0.2, show_default=True, help="Seconds to predict in the test.")
@click.option("--out", required=True, type=_OUTPUT, help="The model's file, such as rig.npz.")
@click.option("--plot", type=_OUTPUT, help="The plot's file. [default: --out, as .png]")
@click.option("--overwrite", is_flag=True, help="Replace the model and the plot if they exist.")
@arguments.markdown
def fit(
    logs: tuple[Path, ...],
    tests: tuple[Path, ...],
    horizon: float,
    out: Path,
    plot: Path | None,
    overwrite: bool,
    markdown: bool,
    **options: Any,
) -> None:
    """Fit a model of the dynamics to a robot's logs, and report how well it predicts.

    LOGS are CSV files of time, angles and torques, one run in each.
    """
    from motorlearn.agents.logs.fitting import fit_model

    plot = plot or out.with_suffix(".png")
    check_choice("plot format", plot.suffix.lower(), (".png", ".pdf", ".svg"))
    dt = check_number("--dt", options["dt"], 0, above=True)
    check_number("--horizon", horizon, dt, 10_000 * dt)
    _check_files(logs, tests, (out, plot), overwrite)

    model = fit_model(logs, **options)
    report = model.test(tests or logs, horizon)
    model.save(out)
    click.echo(f"{_describe(model)}\n")
    kind = "held-out logs" if tests else "logs that it was fitted to (hold one out with --test)"
    title = f"RMS angle error in rad, from {len(report.predicted):,} starts in the {kind}"
    print_table(
        title, ("After", *report.angles, "Pooled", "Constant speed"), _rows(report), markdown
    )
    report.plot(plot)
    click.echo(f"Wrote {out} and {plot}.", err=True)


def _check_files(
    logs: tuple[Path, ...], tests: tuple[Path, ...], outputs: tuple[Path, Path], overwrite: bool
) -> None:
    if outputs[0].resolve() == outputs[1].resolve():
        raise ValueError(f"The model and the plot cannot both be {outputs[0]}.")
    for test in tests:
        if any(map(test.samefile, logs)):
            raise ValueError(f"{test} is among the logs to fit, so it is not held out.")
    for output in filter(Path.exists, outputs):
        if any(map(output.samefile, logs + tests)):
            raise ValueError(f"{output} is one of the logs: choose another name.")
        if not overwrite:
            raise ValueError(f"{output} exists: choose another name, or pass --overwrite.")


def _describe(model: "FittedModel") -> str:
    summary = model.summary
    lines = [
        f"Fitted {model.name} to {summary['seconds']:,.1f} s of motion, smoothed at "
        f"{model.cutoff:g} Hz. Unbroken stretches: {summary['stretches']:,}. "
        f"Set aside as disturbed: {summary['disturbed']:.0%}.",
        f"The logs fix each torque's effect to within {max(summary['doubt'].max(), 0.001):.1%} "
        "(one standard error).",
    ]
    for log, offsets in zip(summary["logs"], summary["offsets"], strict=True):
        if abs(offsets).max() >= 0.005:
            lines.append(
                f"The angles of {log} read off by {', '.join(f'{-x:+.3f}' for x in offsets)} rad."
            )
    return "\n".join(lines)


def _rows(report: "Report") -> Iterator[list[str]]:
    errors, coasting, steps = report.errors, report.constant_speed_errors, len(report.times) - 1
    for step in sorted({-(-steps // parts) for parts in (4, 2, 1)}):
        pooled = (np.sqrt(np.mean(x[step] ** 2)) for x in (errors, coasting))
        yield [f"{report.times[step]:.3g} s", *(f"{x:#.3g}" for x in (*errors[step], *pooled))]
