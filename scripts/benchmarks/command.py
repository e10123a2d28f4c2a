"""The command ``motorlearn benchmark``."""

import ast
import math
import os
import pkgutil
from contextlib import closing
from importlib import import_module
from pathlib import Path

import click

from motorlearn.options import check_names
from motorlearn.scripts import arguments, benchmarks
from motorlearn.scripts.benchmarks.measure import Row
from motorlearn.scripts.tables import figure, print_table
from motorlearn.scripts.workers import run_locally

_HEADER = ("Job", "Ours", "Unit", "Peer", "Peer's", "Advantage", "Peak MB")
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


def suites() -> dict[str, str]:
    """Each module here that defines ``run``, with its summary. Finding them imports none."""
    found = {}
    for module in pkgutil.iter_modules(benchmarks.__path__):
        tree = ast.parse(Path(__file__).with_stem(module.name).read_bytes())
        if any(isinstance(node, ast.FunctionDef) and node.name == "run" for node in tree.body):
            found[module.name] = (ast.get_docstring(tree) or "").partition("\n")[0]
    return found


@click.command()
@click.argument("topics", nargs=-1, metavar="[TOPIC]...")
@click.option("--quick", is_flag=True, help="Use small inputs and few repeats.")
@arguments.markdown
def benchmark(topics: tuple[str, ...], quick: bool, markdown: bool) -> None:
    """Measure time and memory, beside peers in the same run.

    TOPIC is such as startup, or all. With none, this lists the topics.
    """
    known = suites()
    if not topics:
        print_table("Benchmarks", ("Topic", "What it measures"), known.items(), markdown)
        return
    check_names("benchmark", topics, [*known, "all"])
    os.environ |= _ONE_THREAD
    failed = []
    for topic in known if "all" in topics else topics:
        click.echo(f"Measuring {topic}...", err=True)
        # A fresh process each, so that one suite's threads and memory cannot weigh on the next.
        with closing(run_locally(_measure, [(topic, quick)])) as endings:
            [(_, future)] = endings
        rows, error = ([], repr(crash)) if (crash := future.exception()) else future.result()
        if rows:
            print_table(topic, _HEADER, map(_cells, rows), markdown)
        if error:
            click.echo(f"{topic} stopped: {error}", err=True)
            failed.append(topic)
    if failed:
        raise click.ClickException(f"These did not finish: {', '.join(failed)}.")


def _measure(job: tuple[str, bool]) -> tuple[list[Row], str | None]:
    """A suite's rows, as far as it got, and what stopped it."""
    topic, quick = job
    rows: list[Row] = []
    try:
        for row in import_module(f"{benchmarks.__name__}.{topic}").run(quick):
            rows.append(row)
            job_name, value, unit, *_ = _cells(row)
            click.echo(f"  {job_name}: {value} {unit}", err=True)  # A topic may take many minutes.
    except ModuleNotFoundError as error:
        install = 'run pip install ".[baselines,benchmarks]" in a clone of motorlearn'
        return rows, f"it needs {error.name}: {install}."
    except Exception as error:
        return rows, f"{type(error).__name__}: {error}"
    return rows, None


def _cells(row: Row) -> tuple[str, ...]:
    peer = "" if row.peer_value is None else figure(row.peer_value)
    advantage = "" if row.advantage is None else f"{figure(float(f'{row.advantage:.3g}'))}×"
    memory = "" if row.peak_mb is None else figure(float(f"{row.peak_mb:.3g}"))
    value = "" if math.isnan(row.value) else figure(row.value)
    return row.job, value, row.unit, row.peer, peer, advantage, memory
