import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import motorlearn
from motorlearn.scripts import cli
from motorlearn.scripts.benchmarks import command as benchmarks
from motorlearn.scripts.benchmarks.measure import Row
from motorlearn.scripts.comparison import store
from motorlearn.scripts.comparison.overrides import override
from motorlearn.scripts.comparison.plan import make_plan, read_config
from motorlearn.scripts.reproduce import command as reproductions

TRAIN = "train OneLinkArm-v0 --agent random --steps 60"
COMPARE = "compare OneLinkArm-v0 --agents random --steps 60"


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def command(line):
    return CliRunner().invoke(cli.main, shlex.split(line), catch_exceptions=False)


def python(code, **variables):
    line = [sys.executable, "-c", f"import sys; from motorlearn.scripts.cli import main; {code}"]
    return subprocess.run(line, capture_output=True, text=True, env=os.environ | variables)


def test_help_and_list_import_nothing_heavy():
    code = "[main([word], standalone_mode=False) for word in ('--help', 'list')]"
    heavy = "{'torch', 'pygame', 'matplotlib', 'sklearn', 'pandas'}"
    result = python(f"{code}; sys.exit(len({heavy} & sys.modules.keys()))")
    assert result.returncode == 0, result.stderr
    assert all(word in result.stdout for word in [*cli.COMMANDS, "SwingUpBalance-v0", "crossq"])


@pytest.mark.parametrize("name", cli.COMMANDS)
def test_every_command_has_help(name):
    assert command(f"{name} --help").stdout.startswith(f"Usage: main {name} ")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "Did you mean 'train'?"),
        (f"{TRAIN} --sed 1", "--seed"),
        ("train OneLinkArn-v0 --steps 5", "Did you mean 'OneLinkArm-v0'?"),
        ("train Pendulum-v7 --steps 5", "Did you mean 'Pendulum-v1'?"),
        (
            "train suite/cartpole-balance-v0 --steps 5",
            "v0'. If importing a module registers it, write MODULE:suite/cartpole-balance-v0.",
        ),
        ("train Rig-v0 --steps 5", "write MODULE:Rig-v0"),
        (f"{TRAIN} --resume", "needs --out"),
        (f"{TRAIN} --resume --out o", "no run to resume"),
        ("train OneLinkArm-v0 --steps 5 --agent randon", "Did you mean 'random'?"),
        (f"{TRAIN} -e mases=2", "Did you mean 'masses'?"),
        (f"{TRAIN} -e masses=-2", "masses"),
        (f"{TRAIN} -e masses", "NAME=VALUE"),
        (f"{TRAIN} -e masses=1e999", "finite"),
        (f"{TRAIN} -a seed=1", "set by the run"),
        (f"{TRAIN} --steps many", "whole number"),
        (f"{TRAIN} --reward nowhere:reward", "cannot be imported"),
        ("train Pendulum-v1 --agent random --steps 5 -e gg=1", "'gg'"),
        ("compare OneLinkArm-v0 --agents random", "has no budget"),
        ("compare --agents random --steps 5", "at least one environment"),
        (f"{COMPARE} --agents random,randon", "Did you mean 'random'?"),
        (f"{COMPARE} --steps randon=5", "Did you mean 'random'?"),
        (f"{COMPARE} --steps 5,000", "no comma"),
        (f"{COMPARE} --steps random=5,000", "no comma"),
        (f"{COMPARE} --agents a=random,a=sac", "twice"),
        (f"{COMPARE} -a randon.x=1", "Did you mean 'random'?"),
        (f"{COMPARE} --seeds 1000000000", "seeds must be"),
        (f"{COMPARE} --episodes 1000001", "episodes must be"),
        (f"{COMPARE} --workers 5000", "--workers"),
        (f"{TRAIN} --steps 1e13", "steps must be"),
        ("train FittedArm-v0 --steps 5", "a fitted model or its file"),
        (f"{COMPARE} --agents srv", "needs a task of the kind 'shot'"),
        ("report nowhere", "not a folder that"),
        ("benchmark startap", "Did you mean 'startup'?"),
        ("reproduce al", "Did you mean 'all'?"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(line, message):
    result = command(line)
    assert result.exit_code != 0
    assert message in result.stderr and len(result.stderr.splitlines()) == 1
    assert not [path for path in Path().rglob("*") if path.is_file()]


def test_a_baseline_without_its_extra_says_how_to_install_it():
    result = python(
        "sys.modules['torch'] = None; main('train Pendulum-v1 --agent sac --steps 5'.split())"
    )
    assert 'pip install ".[baselines]"' in result.stderr and len(result.stderr.splitlines()) == 1


def test_it_says_once_that_it_is_compiling():
    code = "main(['list'], standalone_mode=False); import numba; f = numba.njit(lambda x: x)"
    assert python(f"{code}; f(1); f(1.0)").stderr.count("Compiling") == 1


def test_it_trains_from_a_read_only_install_with_no_home(tmp_path):
    # Root may write anywhere, except in a folder whose place a file has taken.
    package = tmp_path / "site" / "motorlearn"
    root, skipped = Path(__file__).parents[2], shutil.ignore_patterns("__pycache__")
    shutil.copytree(root / "core", package, ignore=skipped)
    for name in ("agents", "envs", "scripts"):
        shutil.copytree(root / name, package / name, ignore=skipped)
    for folder in {path.parent for path in package.rglob("*.py")}:
        (folder / "__pycache__").touch()
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(package / "__pycache__"))
    line = ["train", "Basketball-v0", "--agent", "random", "--steps", "2", "--out", "o"]
    code = f"print(sys.modules['motorlearn.scripts.cli'].__file__); main({line})"
    result = python(code, PYTHONPATH=str(package.parent), NUMBA_CACHE_DIR="", **nowhere)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith(str(package)) and "Compiling" in result.stderr


def test_train_saves_an_agent_that_earns_the_reported_return():
    assert command(f"{TRAIN} -e masses=2 -e control=torque_rate --out o").exit_code == 0
    [run], agent = store.read_runs("o"), motorlearn.load_agent("o/agent.npz")
    assert [point.steps for point in run.curve] == [50, 60] and len(run.episodes) == 2
    assert agent.num_timesteps == 60 and agent.env.unwrapped.options["masses"] == 2
    score = motorlearn.evaluate(agent, agent.env, episodes=1).mean_return
    assert score == pytest.approx(run.curve[-1].mean_return)


def test_nothing_is_overwritten_unasked():
    assert command(TRAIN).exit_code == command(f"{TRAIN} --seed 1").exit_code == 0
    assert [store.read_runs(f"runs/train-{n}")[0].seed for n in (1, 2)] == [0, 1]
    Path("runs/train-1/episodes/notes.txt").write_text("mine")
    assert "--overwrite" in command(f"{TRAIN} --out runs/train-1").stderr
    assert "not a comparison" in command(f"{COMPARE} --out runs/train-1").stderr
    assert command(f"{TRAIN} --out runs/train-1 --overwrite -e mases=1").exit_code == 1
    assert len(store.read_runs("runs/train-1")[0].episodes) == 2
    assert command(f"{TRAIN} --out runs/train-1 --overwrite --steps 9").exit_code == 0
    assert len(store.read_runs("runs/train-1")[0].episodes) == 1
    assert Path("runs/train-1/episodes/notes.txt").read_text() == "mine"


def test_a_damaged_or_newer_run_is_refused():
    command(f"{TRAIN} --out o")
    text = (path := Path("o/run.json")).read_text()
    path.write_text(text[:50])
    assert "run.json cannot be read" in command("report o").stderr
    path.write_text(text.replace('"format": 1', '"format": 2'))
    assert "upgrade motorlearn" in command("report o").stderr


def test_the_command_line_wins_over_the_file_and_seed_0_comes_first():
    Path("plan.toml").write_text("""
        seeds = 2
        [envs.heavy]
        id = "TwoLinkArm-v0"
        options = { masses = [2, 1] }
        reward_threshold = -3
        [envs.SwingUp-v0]
        [agents.sac]
        steps = 5e4
        options = { gamma = 0.9, tau = 0.1 }
        on.heavy = { env_options.control = "torque_rate", options.gamma = 0.8 }
        [agents.blind]
        agent = "hyperbf"
        options.describe = false
        envs = ["SwingUp-v0"]
        seeds = 1
        steps = 1
    """)
    asked = dict.fromkeys(["agents", "seeds", "episodes"])
    asked |= {"steps": "blind=300", "reward": "m:f", "agent_options": {"sac.tau": 0.2}}
    plan = make_plan(override(read_config(Path("plan.toml")), [], **asked, env_options={}))
    assert [(job.env, job.agent, job.seed, job.entrant.steps) for job in plan.jobs] == [
        ("heavy", "sac", 0, 50_000),
        ("SwingUp-v0", "sac", 0, 50_000),
        ("SwingUp-v0", "blind", 0, 300),
        ("heavy", "sac", 1, 50_000),
        ("SwingUp-v0", "sac", 1, 50_000),
    ]
    heavy, usual, blind = (job.entrant for job in plan.jobs[:3])
    assert (heavy.options, usual.options) == (
        {"gamma": 0.8, "tau": 0.2},
        {"gamma": 0.9, "tau": 0.2},
    )
    assert (heavy.env_options, usual.env_options) == ({"control": "torque_rate"}, {})
    assert blind.options == {"describe": False, "reward": "m:f"}
    assert plan.targets["heavy"] == (-3, None) and plan.targets["SwingUp-v0"][1] == -1.19075


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("step = 5", "Did you mean 'steps'?"),
        ("steps = 5\nenvs = 3\nagents = ['sac']", "envs must be a table"),
        ("envs = ['SwingUp']\n[agents.sac]\nstep = 5", "Did you mean 'steps'?"),
        ("steps = 5\nenvs = ['SwingUp']\n[agents.sac.on.Swing]", "Did you mean 'SwingUp-v0'?"),
        ("steps = 5\nenvs = ['SwingUp']\nagents = ['sac', 'SAC']", "differ only in case"),
        ("steps = 5,000", "line 1"),
        (
            f"steps = 5\nseeds = 10000\nenvs = ['SwingUp']\nagents = {[*'abcdefghijk']}",
            "100,000 runs",
        ),
    ],
)
def test_a_wrong_file_gets_one_line(text, message):
    Path("plan.toml").write_text(text)
    stderr = command("compare --config plan.toml").stderr
    assert message in stderr and len(stderr.splitlines()) == 1


def test_the_published_comparison_is_a_valid_plan():
    plan = make_plan(read_config(Path(store.__file__).with_name("published.toml")))
    budgets = {(job.env, job.agent): job.entrant.steps for job in plan.jobs if job.seed == 2}
    for env in (name for name in motorlearn.registration.ENVIRONMENTS if "Running" not in name):
        assert (budgets[env, "sac"], budgets[env, "ppo"]) == (50_000, 500_000)


@pytest.fixture
def in_this_process(monkeypatch):
    """Workers would not see what a test has patched."""
    from concurrent.futures import ThreadPoolExecutor

    def run(function, items, workers=None):
        with ThreadPoolExecutor(1) as pool:
            yield from ((item, pool.submit(function, item)) for item in items)

    for module in (benchmarks, reproductions):
        monkeypatch.setattr(module, "run_locally", run)
    monkeypatch.setattr(os, "environ", dict(os.environ))


def test_benchmark_shows_ratios_and_keeps_the_rows_before_a_failure(monkeypatch, in_this_process):
    def run(quick):
        yield Row("a job", 2.0, "ms", "a peer", 7.0, peak_mb=1.5 * quick)
        raise ModuleNotFoundError(name="casadi")

    monkeypatch.setattr("motorlearn.scripts.benchmarks.startup.run", run)
    result = command("benchmark startup --quick --markdown")
    assert "| a job | 2 | ms | a peer | 7 | 3.5× | 1.5 |" in result.stdout
    assert result.exit_code == 1 and "it needs casadi" in result.stderr
    assert {"measure", "command"}.isdisjoint(benchmarks.suites())


def test_reproduce_reports_findings_and_failures(monkeypatch, in_this_process):
    def good(folder):
        (folder / "plot.png").touch()
        yield reproductions.Finding("Table 1", "error", "0.1", "0.3", agrees=False)

    monkeypatch.setattr(reproductions, "experiments", lambda: {"bad": lambda _: 1 / 0, "ok": good})
    result = command("reproduce all --out o --markdown")
    assert "| Table 1 | error | 0.1 | 0.3 | no |" in result.stdout
    assert result.exit_code == 1 and "bad failed: ZeroDivisionError" in result.stderr
    assert Path("o/ok/plot.png").exists() and "Table 1" in Path("o/ok/findings.csv").read_text()
    assert "--overwrite" in command("reproduce ok --out o").stderr
