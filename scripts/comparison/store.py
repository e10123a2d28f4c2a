"""The folders that ``train`` and ``compare`` write. A run counts once it has a run.json."""

import dataclasses
import json
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from motorlearn.arrays import Data
from motorlearn.files import PathLike, atomic_path
from motorlearn.scripts.comparison.job import Entrant, Job, Setting
from motorlearn.scripts.folders import FolderInUseError, only_writer
from motorlearn.scripts.tables import write_csv

FORMAT = 1
RUN, INDEX, ERROR = "run.json", "comparison.json", "error.txt"
AGENT, EPISODES, RESULTS = "agent.npz", "episodes", "results.csv"
# A whole new run passes through these subfolders on its way to replacing the old one.
_WRITING, _WAITING, _ARRIVING = ".writing", ".waiting", ".arriving"


class Point(NamedTuple):
    """An evaluation, and what it cost to get there."""

    steps: int
    cpu_seconds: float
    mean_return: float
    success_rate: float | None


class Spent(NamedTuple):
    """The practice that a run has had."""

    steps: int
    cpu_seconds: float


class Targets(NamedTuple):
    """The returns that count as near-optimal and as the best known, where there are any."""

    threshold: float | None = None
    best_return: float | None = None


@dataclass(frozen=True)
class Run(Job):
    """A job's results."""

    told: str
    settings: Data  # the agent's, defaults included
    versions: dict[str, str]
    evaluation_episodes: int
    curve: list[Point]
    folder: Path
    unfinished: Spent | None = None  # how far it got, if ``train`` was stopped

    @property
    def spent(self) -> Spent:
        return self.unfinished or Spent(*self.curve[-1][:2])

    @property
    def episodes(self) -> list[Path]:
        """The recording from each evaluation, in order."""
        return _episodes(self.folder)


def run_folder(root: Path, job: Job) -> Path:
    return root / "runs" / _file_name(job.env) / _file_name(job.agent) / f"seed-{job.seed}"


def write_run(run: Run) -> None:
    data = dataclasses.asdict(run) | {"curve": [point._asdict() for point in run.curve]}
    del data["folder"], data["unfinished"]
    if run.unfinished:
        data["unfinished"] = run.unfinished._asdict()
    _write_json(run.folder / RUN, data)


def read_run(folder: Path) -> Run:
    with _read_json(folder / RUN) as data:
        data["setting"], data["entrant"] = Setting(**data["setting"]), Entrant(**data["entrant"])
        data["curve"] = [Point(**point) for point in data["curve"]]
        if "unfinished" in data:
            data["unfinished"] = Spent(**data["unfinished"])
        return Run(**data, folder=folder)


def read_runs(folder: PathLike) -> list[Run]:
    """The runs in a folder that ``train`` or ``compare`` wrote, in the user's order."""
    root = Path(folder)
    if (root / _WAITING).exists() or (root / _ARRIVING).exists():
        with suppress(FolderInUseError), only_writer(root):
            complete_replacing(root)
    if (root / RUN).is_file():
        return [read_run(root)]
    if not (root / INDEX).is_file():
        raise ValueError(f"{root} is not a folder that motorlearn train or compare wrote.")
    envs, agents = read_index(root)
    runs = [read_run(path.parent) for path in root.glob(f"runs/*/*/*/{RUN}")]
    # Runs that were copied in from another comparison come last.
    env_order = [*envs, *sorted({run.env for run in runs})]
    agent_order = [*agents, *sorted({run.agent for run in runs})]
    return sorted(runs, key=lambda r: (env_order.index(r.env), agent_order.index(r.agent), r.seed))


def read_index(root: Path) -> tuple[dict[str, Targets], list[str]]:
    """A comparison's environments with their targets, and its agents."""
    if not (root / INDEX).is_file():
        return {}, []
    with _read_json(root / INDEX) as data:
        return {name: Targets(**each) for name, each in data["envs"].items()}, data["agents"]


def extend_index(root: Path, envs: dict[str, Targets], agents: list[str]) -> None:
    known_envs, known_agents = read_index(root)
    for name, targets in envs.items():
        if name not in known_envs or targets != Targets():
            known_envs[name] = targets
    data = {
        "envs": {name: targets._asdict() for name, targets in known_envs.items()},
        "agents": list(dict.fromkeys(known_agents + agents)),
    }
    _write_json(root / INDEX, data)


def write_results(runs: list[Run], root: Path) -> None:
    """Write every evaluation as a row of results.csv."""
    rows = ((run.env, run.agent, run.seed, *point) for run in runs for point in run.curve)
    write_csv(root / RESULTS, ("env", "agent", "seed", *Point._fields), rows)


def pack(folder: Path) -> dict[str, bytes]:
    """A run's files, to send from a worker that may share no disk with us."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def unpack(files: dict[str, bytes], folder: Path) -> None:
    """Put ``files`` in place of whatever run is in ``folder``."""
    complete_replacing(folder)
    staged = folder / _WRITING
    shutil.rmtree(staged, ignore_errors=True)
    for name, content in files.items():
        with atomic_path(staged / name) as scratch:
            scratch.write_bytes(content)
    replace_run(folder, staged)


def replace_run(folder: Path, new: Path) -> None:
    """Replace the run in ``folder`` by the whole one in its subfolder ``new``. Other files stay.

    One rename decides it. The old run is untouched until then, and whatever is left to do after
    it can be done again by the next command, so a crash never leaves a mixture of the two.
    """
    new.rename(folder / _WAITING)
    complete_replacing(folder)


def complete_replacing(folder: Path) -> None:
    """Do what is left of ``replace_run``, if anything."""
    waiting, arriving = folder / _WAITING, folder / _ARRIVING
    if waiting.exists():
        remove_run(folder)
        waiting.rename(arriving)
    if arriving.exists():
        for path in sorted(arriving.rglob("*"), key=lambda path: path.name == RUN):
            if path.is_file():
                (target := folder / path.relative_to(arriving)).parent.mkdir(exist_ok=True)
                path.replace(target)
        shutil.rmtree(arriving)


def remove_run(folder: Path) -> None:
    for path in (folder / RUN, folder / ERROR, folder / AGENT, *_episodes(folder)):
        path.unlink(missing_ok=True)


def read_failures(root: Path) -> list[str]:
    """The first line of each failed run's error."""
    paths = sorted(root.glob(f"runs/*/*/*/{ERROR}"))
    return [path.read_text(encoding="utf-8").partition("\n")[0] for path in paths]


def _episodes(folder: Path) -> list[Path]:
    return sorted(path for path in (folder / EPISODES).glob("*.npz") if path.stem.isdecimal())


def _file_name(name: str) -> str:
    """A safe name for a folder, which no other name shares."""
    safe = re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[:60]
    return name if safe == name else f"{safe}.{zlib.crc32(name.encode()):08x}".lstrip(".")


def _write_json(path: Path, data: Data) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(json.dumps({"format": FORMAT} | data, indent=1), encoding="utf-8")


@contextmanager
def _read_json(path: Path) -> Iterator[Any]:
    try:
        data = json.loads(path.read_bytes())
        if (found := data.pop("format")) > FORMAT:
            raise ValueError(f"it has the newer format {found}, so upgrade motorlearn")
        yield data
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} cannot be read: {error}.") from error
