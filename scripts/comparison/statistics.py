"""What a set of runs shows."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from motorlearn.scripts.comparison.store import Point, Run, Targets

# The best basketball shot scores 6 times in 10, and some of the racquet's drops cannot be saved.
SUCCESS_RATE = 0.5
_RESAMPLES = 2000


class Estimate(NamedTuple):
    """An interquartile mean over seeds, and its 95% bootstrap interval."""

    value: Any
    low: Any
    high: Any


class Arrival(NamedTuple):
    """The median cost of reaching a level for good, counting a run that never does as infinite."""

    steps: float
    cpu_seconds: float
    runs: int  # that got there


@dataclass(frozen=True)
class Summary:
    """One agent's runs on one environment."""

    runs: list[Run]
    targets: Targets
    final_return: Estimate
    success: Arrival | None
    near_optimal: Arrival | None

    @property
    def env(self) -> str:
        return self.runs[0].env

    @property
    def agent(self) -> str:
        return self.runs[0].agent

    @property
    def steps(self) -> int:
        return max(run.curve[-1].steps for run in self.runs)

    @property
    def cpu_seconds(self) -> float:
        return float(np.median([run.curve[-1].cpu_seconds for run in self.runs]))

    @property
    def gap(self) -> float | None:
        """How far the final return is below the best known, as a fraction of that."""
        best = self.targets.best_return
        return (best - self.final_return.value) / abs(best) if best else None


def interquartile_mean(values: Any) -> Estimate:
    """Over the first axis: the mean without the highest and lowest quarters, rounded down."""

    def statistic(sample: Any, axis: int) -> Any:
        return stats.trim_mean(sample, 0.25, axis=axis)

    values = np.asarray(values, dtype=np.float64)
    # SciPy's `bootstrap` refuses a single run, and warns about runs that all agree.
    picks = np.random.default_rng(0).integers(len(values), size=(_RESAMPLES, len(values)))
    resampled = [statistic(values[part], 1) for part in np.array_split(picks, 20)]
    low, high = np.quantile(np.concatenate(resampled), [0.025, 0.975], axis=0)
    return Estimate(statistic(values, 0), low, high)


def settles_at(curve: Sequence[Point], holds: Callable[[Point], bool]) -> Point | None:
    """The first evaluation from which ``holds`` is true to the end of the run."""
    streak = list(itertools.takewhile(holds, reversed(curve)))
    return streak[-1] if streak else None


def arrival(runs: Sequence[Run], holds: Callable[[Point], bool]) -> Arrival:
    points = [settles_at(run.curve, holds) for run in runs]
    costs = [(p.steps, p.cpu_seconds) if p else (math.inf, math.inf) for p in points]
    steps, seconds = np.median(costs, axis=0).tolist()
    return Arrival(steps, seconds, len(points) - points.count(None))


def summarise(runs: Sequence[Run], targets: dict[str, Targets]) -> list[Summary]:
    """A summary of each environment and agent, from runs in the order of ``read_runs``."""
    groups = itertools.groupby(runs, lambda run: (run.env, run.agent))
    return [_summary(list(group), targets.get(env, Targets())) for (env, _), group in groups]


def _summary(runs: list[Run], targets: Targets) -> Summary:
    if any(run.entrant.env_options.keys() - {"control"} for run in runs):
        targets = Targets()  # This agent was set another task.
    success = near_optimal = None
    if any(point.success_rate is not None for run in runs for point in run.curve):
        success = arrival(runs, lambda point: (point.success_rate or 0) >= SUCCESS_RATE)
    if (threshold := targets.threshold) is not None:
        near_optimal = arrival(runs, lambda point: point.mean_return >= threshold)
    final = interquartile_mean([run.curve[-1].mean_return for run in runs])
    return Summary(runs, targets, final, success, near_optimal)


def by_env(summaries: Sequence[Summary]) -> dict[str, list[Summary]]:
    return {env: list(group) for env, group in itertools.groupby(summaries, lambda s: s.env)}
