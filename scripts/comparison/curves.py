"""Learning curves."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from motorlearn.arrays import Array
from motorlearn.scripts.comparison.statistics import Summary, interquartile_mean

_AXES = {"steps": "steps of practice", "cpu_seconds": "CPU seconds of learning"}
_LEVELS = ("near-optimal", "best known")
_STYLES = ("-", "--", "-.")


def plot_curves(group: Sequence[Summary], agents: Sequence[str]) -> Figure:
    """One environment's curves. An agent's colour follows its place in ``agents``."""
    figure = Figure(figsize=(11, max(3.6, 1.2 + 0.22 * len(group))), layout="constrained")
    row = figure.subplots(1, 2, sharey=True)
    names = [each.agent for each in group]
    handles = [_curve(row, each, agents.index(each.agent)) for each in group]
    for level, name, style in zip(group[0].targets, _LEVELS, (":", "-"), strict=True):
        if level is not None:
            names.append(name)
            handles += [axes.axhline(level, color="0.4", lw=0.8, ls=style) for axes in row][:1]
    for axes, label in zip(row, _AXES.values(), strict=True):
        axes.set(xlabel=label, xscale="log")
        low, high = axes.get_xlim()
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
        axes.xaxis.set_major_formatter(_plainly)
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.grid(color="0.92")
    _scale_returns(row[0], group)
    row[0].set_ylabel("mean return")
    row[0].set_title(group[0].env, loc="left", parse_math=False)
    short = [name if len(name) <= 40 else f"{name[:20]}…{name[-19:]}" for name in names]
    legend = figure.legend(handles, short, loc="outside right upper", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def _curve(row: Sequence[Axes], summary: Summary, place: int) -> Line2D:
    """The interquartile mean over seeds with its interval, at their median cost."""
    longest = max(summary.runs, key=lambda run: len(run.curve))
    steps = [point.steps for point in longest.curve]

    def values(name: str) -> list[Array]:
        # A user's own agent may stop at other steps in each run.
        curves = (np.array([(p.steps, getattr(p, name)) for p in r.curve]) for r in summary.runs)
        return [np.interp(steps, *curve.T) for curve in curves]

    colour, style = colormaps["tab10"](place % 10), _STYLES[place // 10 % len(_STYLES)]
    middle, low, high = interquartile_mean(values("mean_return"))
    for axes, field in zip(row, _AXES, strict=True):
        if steps == [0]:  # It needs no practice.
            line = axes.axhline(middle[0], color=colour, ls="--")
        else:
            costs = np.maximum(np.median(values(field), axis=0), 1e-4)
            axes.fill_between(costs, low, high, color=colour, alpha=0.15, lw=0)
            [line] = axes.plot(costs, middle, color=colour, ls=style, marker="o", ms=3)
    return line


def _scale_returns(axes: Axes, group: Sequence[Summary]) -> None:
    """Costs that span several powers of ten go on a logarithmic axis."""
    returns = [point.mean_return for each in group for run in each.runs for point in run.curve]
    returns += [level for level in group[0].targets if level is not None]
    lowest, highest = min(returns), max(returns)
    if highest < 0 and lowest < 20 * highest:
        axes.set_yscale("symlog", linthresh=-highest / 2)
        axes.set_ylim(1.5 * lowest, highest / 1.5)
        axes.yaxis.set_major_formatter(_plainly)


def _plainly(value: float, _: float) -> str:
    return f"{value:,.7g}"
