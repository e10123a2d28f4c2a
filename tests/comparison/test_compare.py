import csv
import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from html.parser import HTMLParser
from pathlib import Path

import pytest

from motorlearn import load_model
from motorlearn.scripts.comparison import store
from motorlearn.scripts.comparison.plan import make_plan
from motorlearn.scripts.comparison.running import carry_out

SWEEP = "compare OneLinkArm-v0 -e start_noise=0.1 --episodes 2 --steps 120 --no-videos"


def returns(folder):
    runs = store.read_runs(folder)
    return {(r.agent, r.seed): [(p.steps, p.mean_return) for p in r.curve] for r in runs}


def left_alone(agent, name, seeds):
    """What the runs of SWEEP give in this process, with no runner."""
    env = {"OneLinkArm-v0": {"options": {"start_noise": 0.1}, "episodes": 2}}
    config = {"envs": env, "agents": {name: {"agent": agent}}, "steps": 120, "seeds": seeds}
    runs = [json.loads(carry_out(job)[store.RUN]) for job in make_plan(config).jobs]
    return {(name, r["seed"]): [(p["steps"], p["mean_return"]) for p in r["curve"]] for r in runs}


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def process(*arguments, **options):
    with subprocess.Popen([sys.executable, "-m", *arguments], text=True, **options) as child:
        try:
            yield child
        finally:
            child.kill()


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.links = set(), set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.add(data.strip())


def test_one_agent_under_awkward_names_scores_the_same_and_the_names_stay_text(command):
    names = ["<b>x</b>", "=1+1", "[/red] $\\nope$ ../a|b"]
    tables = "".join(f"[agents.'{name}']\nagent = 'mine:Drifter'\n" for name in names)
    Path("plan.toml").write_text(f"\ufeffenvs = ['OneLinkArm']\nseeds = 2\n{tables}", "utf-8")
    result = command(
        "compare --config plan.toml --steps 100 -e start_noise=0.1 --out o --workers 2"
    )
    assert result.exit_code == 0, result.output
    assert all(name in result.stdout for name in names)

    found = returns("o")
    assert found[names[0], 0] == found[names[1], 0] == found[names[2], 0] != found[names[0], 1]
    assert all(run.folder.parent.parent.name == "OneLinkArm-v0" for run in store.read_runs("o"))
    with Path("o/results.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["agent"] for row in rows} == {names[0], "'=1+1", names[2]}
    assert [(int(r["steps"]), float(r["mean_return"])) for r in rows[:2]] == found[names[0], 0]
    page = Page(Path("o/report.html").read_text("utf-8"))
    assert {*names, "A <i>secret</i>."} <= page.texts
    assert {"video", "img"} <= page.tags and not {"b", "i"} & page.tags
    assert all(link.startswith(("data:", "#")) for link in page.links)
    assert Path("o/curves.png").read_bytes().startswith(b"\x89PNG")
    lines = command("report o --markdown --no-files").stdout.splitlines()[2:7]
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in lines} == {10}
    assert lines[2].startswith(r"| \<b\>x\</b\> | 2 | 100 |")


@pytest.mark.skipif(os.name != "posix", reason="It sends signals.")
@pytest.mark.parametrize("stop", ["SIGKILL", "SIGINT"])
def test_a_stopped_sweep_leaves_no_worker_and_carries_on_to_the_same_returns(command, stop):
    psutil = pytest.importorskip("psutil")
    line = f"{SWEEP} --agents a=mine:stalling --out o --workers 1 --seeds"
    Path("stall").touch()
    options = {
        "stderr": subprocess.PIPE,
        "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    }
    with process("motorlearn.scripts.cli", *line.split(), "2", **options) as sweep:
        wait_until(Path("stalled").exists)
        workers = psutil.Process(sweep.pid).children()
        sweep.send_signal(getattr(signal, stop))
        said = sweep.communicate(timeout=60)[1]  # which ends when no worker holds the pipe
    assert workers and ("carries on" in said) == (stop == "SIGINT")
    assert list(returns("o")) == [("a", 0)]
    before = store.read_runs("o")[0]
    Path("stall").unlink()
    assert command(f"{line} 3").exit_code == 0
    assert store.read_runs("o")[0] == before
    assert returns("o") == left_alone("mine:stalling", "a", 3)


def test_a_failure_or_a_crash_stops_no_other_run_and_is_tried_again(command):
    Path("broken").touch()
    line = f"{SWEEP} --agents a=mine:fragile --seeds 3 --out o --workers 1"
    result = command(line)
    assert result.exit_code == 1 and "2 of 3 runs failed" in result.stderr
    assert list(returns("o")) == [("a", 2)]
    assert {
        "a on OneLinkArm-v0, seed 0 failed: RuntimeError: It <broke>.",
        "a on OneLinkArm-v0, seed 1 failed: its process died",
    } <= Page(Path("o/report.html").read_text("utf-8")).texts
    Path("broken").unlink()
    assert command(line).exit_code == 0
    assert len(returns("o")) == 3 and not store.read_failures(Path("o"))


@contextmanager
def cluster(folders, *options):
    """A scheduler on this machine, with a worker in each folder. It yields the address."""
    pytest.importorskip("distributed")
    local = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    card = Path("scheduler.json").resolve()
    with ExitStack() as stack:
        start = ("dask", "scheduler", "--port", "0", "--scheduler-file", str(card), *local)
        stack.enter_context(process(*start))
        wait_until(lambda: card.exists() and card.read_text().rstrip().endswith("}"))
        address = json.loads(card.read_text())["address"]
        for folder in folders:
            folder.mkdir(exist_ok=True)
            start = ("dask", "worker", address, *options, "--nthreads", "1", *local)
            stack.enter_context(process(*start, "--local-directory", ".", cwd=folder))
        yield address


def test_a_crash_on_dask_fails_no_run_that_waits_for_the_same_worker(command, tmp_path):
    Path("broken").touch()
    with cluster([tmp_path]) as address:
        result = command(f"{SWEEP} --agents a=mine:fragile --seeds 3 --out o --scheduler {address}")
    assert "seed 0 failed: RuntimeError: It <broke>." in result.stderr
    assert "seed 1 failed: its process died" in result.stderr
    assert list(returns("o")) == [("a", 2)]


def test_a_dask_cluster_that_shares_no_folder_gives_the_same_returns(command, tmp_path):
    with cluster([tmp_path / "one", tmp_path / "two"], "--no-nanny") as address:
        result = command(f"{SWEEP} --agents random --seeds 4 --out o --scheduler {address}")
    assert result.exit_code == 0, result.output
    assert returns("o") == left_alone("random", "random", 4)
    assert all(len(run.episodes) == 3 for run in store.read_runs("o"))
    assert not [*tmp_path.glob("one/o"), *tmp_path.glob("two/o")]


def test_resuming_with_changed_settings_is_refused_by_name(command):
    assert command(f"{SWEEP} --agents a=mine:Drifter --seeds 1 --out o").exit_code == 0
    before = {path: path.read_bytes() for path in Path("o").rglob("*.*")}
    for change, message in {
        "--agents a=mine:Drifter --steps 200": "steps was 120, and it is now 200",
        "--agents a=mine:Drifter -a a.rollout=2": "options.rollout was not set, and it is now 2",
        "--agents a=random": "agent was 'mine:Drifter', and it is now 'random'",
        "--agents random -e start_noise=0.2": "options.start_noise was 0.1, and it is now 0.2",
        "--agents random --episodes 3": "episodes was 2, and it is now 3",
    }.items():
        result = command(f"{SWEEP} {change} --out o")
        assert result.exit_code == 1 and message in result.stderr
    assert before == {path: path.read_bytes() for path in Path("o").rglob("*.*")}


def test_resuming_on_a_model_that_was_fitted_again_is_refused(command):
    model = load_model(Path(__file__).parents[1] / "core/saved/format-1/model.npz")
    sweep = "compare FittedArm -e model=rig.npz --agents random --steps 5 --seeds 1 --no-videos"
    for change, status in ((1, 0), (1, 0), (2, 1)):
        model.torque_limits = change * model.torque_limits
        model.save("rig.npz")
        result = command(f"{sweep} --out o")
        assert result.exit_code == status
    assert "checksums.rig.npz was" in result.stderr


def test_a_default_that_has_changed_since_is_refused(command):
    config = {"envs": ["OneLinkArm-v0"], "agents": ["random"], "steps": 5}
    job = make_plan(config).jobs[0]
    files = carry_out(job)
    files[store.RUN] = files[store.RUN].replace(b'"settings": {}', b'"settings": {"noise": 1}')
    store.extend_index(Path("o"), {}, [])
    store.unpack(files, store.run_folder(Path("o"), job))
    result = command("compare OneLinkArm-v0 --agents random --steps 5 --out o")
    assert "noise was 1, and it is now not set" in result.stderr


def test_an_own_agents_overshoot_is_counted_and_evaluation_is_not(command):
    options = "-a rollout=128 -a evaluation_cost=0.004"
    assert (
        command(f"train OneLinkArm --agent mine:Drifter --steps 200 {options} --out o").exit_code
        == 0
    )
    [run] = store.read_runs("o")
    assert [point.steps for point in run.curve] == [128, 256]
    assert run.curve[-1].cpu_seconds < 50 * 0.004
    assert run.evaluation_episodes == 1


def test_a_given_reward_reaches_the_agent(command):
    import motorlearn

    line = "train Pendulum-v1 --agent random --steps 5 --episodes 1 --reward mine:reward --out o"
    assert command(line).exit_code == 0
    with pytest.raises(ValueError, match="given reward"):
        motorlearn.load_agent("o/agent.npz")
