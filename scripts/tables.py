"""Tables for a terminal, for Markdown and for a spreadsheet. In each, text stays text."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from motorlearn.files import atomic_path


def print_table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[str]], markdown: bool = False
) -> None:
    if markdown:
        lines = [map(escape_markdown, row) for row in (header, ["---"] * len(header), *rows)]
        click.echo(f"### {escape_markdown(title)}\n")
        click.echo("".join(f"| {' | '.join(line)} |\n" for line in lines))
        return
    columns = (Column(Text(name), overflow="fold") for name in header)
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*map(Text, row))
    console = Console()
    if not console.is_terminal:
        console.width = 1000  # In a file, each row keeps to one line.
    if title:
        console.print(Text(title, style="bold"))
    console.print(table)


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$#]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        csv.writer(file).writerow(header)
        writer.writerows([_inert(cell) for cell in row] for row in rows)


def figure(value: float) -> str:
    """Three or four significant digits, with no exponent for everyday sizes."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e10 else f"{value:.4g}"


def _inert(cell: Any) -> Any:
    formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if formula else cell
