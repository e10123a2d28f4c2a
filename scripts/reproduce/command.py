"""The command ``motorlearn reproduce``."""

import dataclasses
import pkgutil
from collections.abc import Iterator
from contextlib import closing
from importlib import import_module
from pathlib import Path

import click

from motorlearn.options import check_names
from motorlearn.scripts import arguments, folders
from motorlearn.scripts import reproduce as package
from motorlearn.scripts.progress import progress_bars
from motorlearn.scripts.reproduce.finding import Experiment, Finding
from motorlearn.scripts.tables import print_table, write_csv
from motorlearn.scripts.workers import run_locally

_HEADER = ("Source", "Quantity", "Published", "Measured", "Agrees")


def experiments() -> dict[str, Experiment]:
    """The ``EXPERIMENTS`` of every module in this package."""
    places = pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    modules = (import_module(place.name) for place in places)
    return {k: v for module in modules for k, v in getattr(module, "EXPERIMENTS", {}).items()}


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--out", type=arguments.FOLDER, help="[default: a new folder in runs/]")
@click.option("--overwrite", is_flag=True, help="Replace earlier results in --out.")
@arguments.workers
@arguments.markdown
def reproduce(
    names: tuple[str, ...], out: Path | None, overwrite: bool, workers: int | None, markdown: bool
) -> None:
    """Regenerate the papers' results, beside the published ones.

    NAME is such as table-2.3, or all. With none, this lists the names.
    """
    known = dict(sorted(experiments().items()))
    if not names:
        rows = [(name, (each.__doc__ or "").partition("\n")[0]) for name, each in known.items()]
        print_table("Reproductions", ("Name", "What it shows"), rows, markdown)
        return
    check_names("reproduction", names, [*known, "all"])
    chosen = list(known if "all" in names else dict.fromkeys(names))
    for name in chosen:
        if out is not None and not overwrite and not folders.is_empty(out / name):
            raise ValueError(
                f"{out / name} is not empty: choose another --out, or pass --overwrite."
            )
    out = folders.claim(out, "reproduce")
    with folders.only_writer(out):
        results = dict(_run([(name, out / name) for name in chosen], workers))
    findings = [finding for name in chosen for finding in results.get(name, [])]
    for name in filter(results.__contains__, chosen):
        print_table(name, _HEADER, map(_row, results[name]), markdown)
    agreeing = sum(finding.agrees for finding in findings)
    click.echo(f"{agreeing} of {len(findings)} findings agree. Plots are in {out}.", err=True)
    if failed := [name for name in chosen if name not in results]:
        raise click.ClickException(f"These did not finish: {', '.join(failed)}.")


def _run(jobs: list[tuple[str, Path]], workers: int | None) -> Iterator[tuple[str, list[Finding]]]:
    with progress_bars() as progress, closing(run_locally(_carry_out, jobs, workers)) as endings:
        for (name, _), future in progress.track(endings, len(jobs), description="Reproducing"):
            if error := future.exception():
                progress.console.print(f"{name} failed: {type(error).__name__}: {error}")
            else:
                progress.console.print(f"{name} is done.")
                yield name, future.result()


def _carry_out(job: tuple[str, Path]) -> list[Finding]:
    name, folder = job
    folder.mkdir(parents=True, exist_ok=True)
    findings = list(experiments()[name](folder))
    header = [field.name for field in dataclasses.fields(Finding)]
    write_csv(folder / "findings.csv", header, map(_row, findings))
    return findings


def _row(finding: Finding) -> tuple[str, ...]:
    return (*dataclasses.astuple(finding)[:-1], "yes" if finding.agrees else "no")
