"""Learning curves."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from motorlearn.arrays import Array
from motorlearn.scripts.comparison.statistics import Summary, interquartile_mean

_AXES = {"steps": "steps of practice", "cpu_seconds": "CPU seconds of learning"}
_STYLES = ("-", "--", "-.")


def plot_curves(groups: Sequence[Sequence[Summary]], agents: Sequence[str]) -> Figure:
    """A row for each environment. An agent's colour follows its place in ``agents``."""
    figure = Figure(figsize=(11, 3.6 * len(groups)), layout="constrained")
    for group, row in zip(groups, figure.subplots(len(groups), 2, squeeze=False), strict=True):
        row[1].sharey(row[0])
        for axes, (field, label) in zip(row, _AXES.items(), strict=True):
            lines = [_curve(axes, each, field, agents.index(each.agent)) for each in group]
            names = [each.agent for each in group]
            for level, name, style in zip(
                group[0].targets, ("near-optimal", "best known"), (":", "-"), strict=True
            ):
                if level is not None:
                    lines.append(axes.axhline(level, color="0.4", lw=0.8, ls=style))
                    names.append(name)
            axes.set(xlabel=label, xscale="log")
            axes.xaxis.set_minor_formatter(NullFormatter())
            axes.grid(color="0.92")
        _scale_returns(row[0], group)
        row[0].set_ylabel("mean return")
        row[0].set_title(group[0].env, loc="left", parse_math=False)
        legend = row[1].legend(lines, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure


def _curve(axes: Axes, summary: Summary, field: str, place: int) -> object:
    """The interquartile mean over seeds with its interval, at their median cost."""
    longest = max(summary.runs, key=lambda run: len(run.curve))
    steps = [point.steps for point in longest.curve]

    def values(name: str) -> list[Array]:
        # A user's own agent may stop at other steps in each run.
        curves = (np.array([(p.steps, getattr(p, name)) for p in r.curve]) for r in summary.runs)
        return [np.interp(steps, *curve.T) for curve in curves]

    colour, style = colormaps["tab10"](place % 10), _STYLES[place // 10 % len(_STYLES)]
    middle, low, high = interquartile_mean(values("mean_return"))
    if steps == [0]:  # It needs no practice.
        return axes.axhline(middle[0], color=colour, ls="--")
    costs = np.maximum(np.median(values(field), axis=0), 1e-4)
    axes.fill_between(costs, low, high, color=colour, alpha=0.15, lw=0)
    return axes.plot(costs, middle, color=colour, ls=style, marker="o", ms=3)[0]


def _scale_returns(axes: Axes, group: Sequence[Summary]) -> None:
    """Costs that span several powers of ten go on a logarithmic axis."""
    returns = [point.mean_return for each in group for run in each.runs for point in run.curve]
    returns += [level for level in group[0].targets if level is not None]
    lowest, highest = min(returns), max(returns)
    if highest < 0 and lowest < 20 * highest:
        axes.set_yscale("symlog", linthresh=-highest / 2)
        axes.set_ylim(1.5 * lowest, highest / 1.5)
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
