"""A comparison's results in words and figures."""

import math
import shutil
import sys
from collections.abc import Sequence

import click

from motorlearn.agents.catalogue import AGENTS
from motorlearn.scripts.comparison.statistics import Arrival, Summary, by_env
from motorlearn.scripts.tables import escape_markdown, figure, print_table

HEADER = (
    "Agent",
    "Seeds",
    "Steps",
    "CPU s",
    "Final return [95%]",
    "Gap to best",
    "Steps to success",
    "CPU s to success",
    "Steps to near-optimal",
)
_WIDTH = 135  # On a narrower terminal, the last three columns go in a table of their own.


def row(summary: Summary) -> list[str]:
    value, low, high = map(figure, summary.final_return)
    seeds, success = len(summary.runs), summary.success
    return [
        summary.agent,
        str(seeds),
        f"{summary.steps:,}",
        _seconds(summary.cpu_seconds),
        f"{value} [{low}, {high}]" if seeds > 1 else value,
        "-" if summary.gap is None else f"{summary.gap:,.{int(summary.gap < 1)}%}",
        _steps(success, seeds),
        _seconds(success.cpu_seconds) if success and math.isfinite(success.steps) else "-",
        _steps(summary.near_optimal, seeds),
    ]


def verdicts(summaries: Sequence[Summary]) -> list[str]:
    """How each other agent on one environment stands against the best baseline there."""
    scored = [(each, each.success) for each in summaries if each.success]
    baselines = [pair for pair in scored if _is_baseline(pair[0])]
    if not baselines:
        return []
    if solved := [pair for pair in baselines if math.isfinite(pair[1].steps)]:
        first, cost = min(solved, key=lambda pair: pair[1].steps)
        lines = [f"Of the baselines, {first.agent} succeeds first, in {cost.steps:,.0f} steps."]
        spent, bound = [(cost.steps, cost.cpu_seconds) for _, cost in solved], ""
    else:
        lines = ["No baseline succeeds within its budget in most of its runs."]
        spent, bound = [(each.steps, each.cpu_seconds) for each, _ in baselines], "over "
    least_steps, least_cpu = map(min, zip(*spent, strict=True))
    for each, cost in scored:
        if _is_baseline(each) or each.runs[0].entrant.agent in ("oracle", "random"):
            continue
        if not math.isfinite(cost.steps):
            lines.append(f"{each.agent} does not succeed{'' if bound else ', so a baseline wins'}.")
        elif cost.steps and cost.cpu_seconds and least_steps and least_cpu:
            steps = _ratio(least_steps / cost.steps, "fewer steps", "more steps", bound)
            cpu = _ratio(least_cpu / cost.cpu_seconds, "less CPU", "more CPU", bound)
            lines.append(f"{each.agent} succeeds with {steps} and {cpu} than the best baseline.")
    return lines


def print_results(summaries: Sequence[Summary], markdown: bool = False) -> None:
    for env, group in by_env(summaries).items():
        rows = [row(summary) for summary in group]
        if markdown or not sys.stdout.isatty() or shutil.get_terminal_size().columns >= _WIDTH:
            print_table(env, HEADER, rows, markdown)
        else:
            print_table(env, HEADER[:-3], [each[:-3] for each in rows])
            print_table("", (HEADER[0], *HEADER[-3:]), [(each[0], *each[-3:]) for each in rows])
        if lines := verdicts(group):
            click.echo(
                "\n".join(f"- {escape_markdown(x)}" if markdown else x for x in lines) + "\n"
            )


def _is_baseline(summary: Summary) -> bool:
    entry = AGENTS.get(summary.runs[0].entrant.agent)
    return entry is not None and entry.baseline


def _steps(cost: Arrival | None, seeds: int) -> str:
    if cost is None:
        return "-"
    if math.isfinite(cost.steps):
        return f"{cost.steps:,.0f} ({cost.runs}/{seeds})"
    return f"{'mostly never' if cost.runs else 'never'} ({cost.runs}/{seeds})"


def _seconds(seconds: float) -> str:
    return figure(float(f"{seconds:.3g}"))


def _ratio(ratio: float, better: str, worse: str, bound: str) -> str:
    if ratio >= 1:
        return f"{bound}{figure(float(f'{ratio:.2g}'))}× {better}"
    return f"{bound and 'at most '}{figure(float(f'{1 / ratio:.2g}'))}× {worse}"
