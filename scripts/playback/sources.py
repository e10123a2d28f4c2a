"""Choosing what to play from result folders and saved recordings."""

from collections.abc import Sequence
from pathlib import Path

from motorlearn.options import check_choice, check_names
from motorlearn.scripts.comparison.plan import short_name
from motorlearn.scripts.comparison.store import Run, read_runs
from motorlearn.scripts.playback.episode import Recording


def load_panels(
    sources: Sequence[Path],
    env: str | None = None,
    agents: Sequence[str] | None = None,
    seed: int | None = None,
    trials: bool = False,
) -> list[list[Recording]]:
    """A panel for each file, and for each agent in each folder.

    With ``trials``, a run's panel has all of its episodes in turn, and the files share one panel.
    """
    folders = {source: _runs(source, env, seed) for source in sources if source.is_dir()}
    present = dict.fromkeys(agent for runs in folders.values() for agent in runs)
    check_names("agent", agents or (), present)
    panels: list[list[Recording]] = []
    files: list[Recording] = []
    for source in sources:
        if source in folders:
            runs = folders[source]
            panels += [_episodes(runs[name], trials) for name in agents or runs if name in runs]
        elif trials and files:
            files.append(Recording.load(source))
        else:
            panels.append(files := [Recording.load(source)])
    return panels


def _runs(folder: Path, env: str | None, seed: int | None) -> dict[str, Run]:
    """One run for each agent, all on the same environment."""
    runs = read_runs(folder)
    if not runs:
        raise ValueError(f"{folder} has no finished run to play.")
    names = dict.fromkeys(run.env for run in runs)
    chosen = runs[0].env if env is None else check_choice("environment", short_name(env), names)
    runs = [run for run in runs if run.env == chosen]
    if seed is not None:
        check_choice("seed", str(seed), dict.fromkeys(str(run.seed) for run in runs))
    first: dict[str, Run] = {}
    for run in runs:
        if seed in (None, run.seed):
            first.setdefault(run.agent, run)
    return first


def _episodes(run: Run, trials: bool) -> list[Recording]:
    if not run.episodes:
        raise ValueError(f"{run.folder} has no recorded episodes.")
    return [
        Recording.load(path).labelled(f"{run.agent} after {int(path.stem):,} steps")
        for path in (run.episodes if trials else run.episodes[-1:])
    ]
