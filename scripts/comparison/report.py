"""The files that present a comparison: results.csv, curves.png and a self-contained report.html."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from imageio.v3 import imread, imwrite
from jinja2 import Environment, PackageLoader, StrictUndefined

from motorlearn.arrays import Data
from motorlearn.files import atomic_path
from motorlearn.scripts.comparison import store, table
from motorlearn.scripts.comparison.curves import plot_curves
from motorlearn.scripts.comparison.statistics import SUCCESS_RATE, Summary, by_env
from motorlearn.scripts.playback.episode import Recording
from motorlearn.scripts.playback.show import MAX_PANELS
from motorlearn.scripts.playback.video import write_video

CURVES, REPORT = "curves.png", "report.html"
_LONGEST_VIDEO = 20.0  # seconds, beyond which it plays faster


def write_report(summaries: Sequence[Summary], root: Path, videos: bool = True) -> None:
    runs = [run for summary in summaries for run in summary.runs]
    store.write_results(runs, root)
    groups, agents = by_env(summaries), list(dict.fromkeys(run.agent for run in runs))
    pictures = {env: _picture(group, agents) for env, group in groups.items()}
    with atomic_path(root / CURVES) as scratch:
        imwrite(scratch, np.vstack([imread(each, mode="RGB") for each in pictures.values()]))
    versions = sorted({pair for run in runs for pair in run.versions.items()})
    loader = PackageLoader("motorlearn.scripts.comparison", "")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    page = templates.get_template("report.html.jinja").render(
        sections=[_section(group, pictures[env], videos) for env, group in groups.items()],
        header=table.HEADER,
        failures=store.read_failures(root),
        versions=versions,
        success_rate=SUCCESS_RATE,
    )
    with atomic_path(root / REPORT) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _picture(group: list[Summary], agents: list[str]) -> bytes:
    picture = io.BytesIO()
    plot_curves(group, agents).savefig(picture, format="png", dpi=120)
    return picture.getvalue()


def _section(group: list[Summary], curves: bytes, videos: bool) -> Data:
    section = {
        "summaries": group,
        "rows": [table.row(summary) for summary in group],
        "verdicts": table.verdicts(group),
        "curves": base64.b64encode(curves).decode(),
        "video": None,
        "no_video": None,
    }
    if videos:
        try:
            section["video"] = base64.b64encode(_video(group[:MAX_PANELS])).decode()
        except Exception as error:  # Any environment's own drawing code runs here.
            section["no_video"] = str(error)
    return section


def _video(group: list[Summary]) -> bytes:
    """The last episode of each agent's middle run."""
    panels = []
    for summary in group:
        ranked = sorted(summary.runs, key=lambda run: run.curve[-1].mean_return)
        panels.append(Recording.load(ranked[(len(ranked) - 1) // 2].episodes[-1]))
    seconds = max(len(panel.rewards) / panel.fps for panel in panels)
    with TemporaryDirectory() as folder:
        write_video(panels, path := Path(folder, "episodes.mp4"), max(1, seconds / _LONGEST_VIDEO))
        return path.read_bytes()
