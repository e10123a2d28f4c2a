"""Whatever stops ``train`` or replaces a run, the steps that were taken are kept."""

import errno
import itertools
import shutil
import signal
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import motorlearn
from motorlearn.agents.random_agent import RandomAgent
from motorlearn.scripts.comparison import running, store

TRAIN = "train Rig-v0 --agent random --steps 40 --episodes 1 --out o"


class Rig(gym.Env):
    """The first to be made, which is for practice, makes the calls in ``events`` at their steps."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self):
        self.events, Rig.events, self.steps = Rig.events, {}, 0

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        reward = self.events.get(self.steps, lambda: None)() or float(action[0])
        return action, reward, False, False, {}


@pytest.fixture(autouse=True)
def rig():
    Rig.events = {}
    gym.register("Rig-v0", Rig, max_episode_steps=10)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
    del gym.registry["Rig-v0"]


def contents(folder):
    return {name: data for name, data in store.pack(Path(folder)).items() if name[0] != "."}


def unplug():
    raise OSError("The cable is out.")


def impatient():
    signal.raise_signal(signal.SIGINT), signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(
    ("event", "status", "kept"),
    [
        (lambda: signal.raise_signal(signal.SIGINT), 130, 39),
        (lambda: signal.raise_signal(signal.SIGTERM), 130, 39),
        (impatient, 130, 38),
        (lambda: np.nan, 1, 39),
        (unplug, 1, 38),
    ],
)
def test_a_stopped_run_keeps_its_work_and_carries_on(command, event, status, kept):
    Rig.events = {39: event}
    result = command(TRAIN)
    assert result.exit_code == status and "--out o --resume" in result.stderr
    [stopped] = store.read_runs("o")
    assert motorlearn.load_agent("o/agent.npz").num_timesteps == stopped.unfinished.steps == kept
    assert [point.steps for point in stopped.curve] == [10, 20, 30] and len(stopped.episodes) == 3
    assert len(Path("o/results.csv").read_text().splitlines()) == 4

    assert "--resume" in command(TRAIN).stderr
    assert "seed was 0, and it is now 1" in command(f"{TRAIN} --resume --seed 1").stderr
    assert f"counts the {kept}" in command(f"{TRAIN} --resume --steps 35").stderr
    Rig.events = {41 - kept: unplug}  # No step is taken twice.
    assert command(f"{TRAIN} --resume").exit_code == 0
    [run] = store.read_runs("o")
    assert run.curve[:3] == stopped.curve and run.spent.steps == 40 and not run.unfinished
    assert run.spent.cpu_seconds > stopped.spent.cpu_seconds > run.curve[2].cpu_seconds


def test_what_a_learner_has_seen_is_kept_even_before_the_first_evaluation(command):
    pytest.importorskip("sb3_contrib")
    Rig.events, line = {8: unplug}, f"{TRAIN} --agent sac -a net_arch=[8]"
    assert command(line).exit_code == 1
    seen = motorlearn.load_agent("o/agent.npz").to_data()["replay"]["rewards"]
    assert len(seen) == 7 and "has ended yet" in command("report o").stderr
    assert command(f"{line} --resume").exit_code == 0
    more = motorlearn.load_agent("o/agent.npz").to_data()["replay"]["rewards"]
    assert len(more) == 40 and np.array_equal(more[:7], seen)


@pytest.mark.parametrize(("seconds", "kept"), [(60, 20), (0, 24)])
def test_a_power_cut_leaves_the_last_checkpoint(command, monkeypatch, seconds, kept):
    monkeypatch.setattr(running, "CHECKPOINT_SECONDS", seconds)
    Rig.events = {25: lambda: shutil.copytree("o", "cut") and None}
    command(TRAIN)
    assert motorlearn.load_agent("cut/agent.npz").num_timesteps == kept
    assert command(f"{TRAIN} --out cut --resume --steps 50").exit_code == 0
    assert [point.steps for point in store.read_runs("cut")[0].curve] == [10, 20, 30, 40, 50]


def test_an_earlier_run_stays_until_its_stopped_replacement_has_ended(command):
    command(TRAIN)
    before, Rig.events, line = contents("o"), {15: unplug}, f"{TRAIN} --seed 1 --overwrite"
    assert command(line).exit_code == 1
    assert before.items() <= contents("o").items()
    assert "pass --resume" in command(line).stderr
    assert command(f"{line} --resume").exit_code == 0
    assert store.read_runs("o")[0].seed == 1 and contents("o").keys() == before.keys()


def test_a_disk_that_fills_at_any_moment_leaves_the_old_run_or_the_new(command, monkeypatch):
    command(f"{TRAIN} --out old --steps 20")
    old, seeds = contents("old"), set()
    for room in itertools.count():
        shutil.copytree("old", out := f"o{room}")
        writes = itertools.count()

        def limited(original, writes=writes, room=room):
            def write(*paths):
                if next(writes) >= room:
                    raise OSError(errno.ENOSPC, "No space left on device")
                return original(*paths)

            return write

        with monkeypatch.context() as patch:
            for name in ("rename", "replace"):  # Every file is put in place by one of these.
                patch.setattr(Path, name, limited(getattr(Path, name)))
            result = command(f"{TRAIN} --out {out} --steps 10 --seed 1 --overwrite")
        [run] = store.read_runs(out)
        seeds.add(run.seed)
        if run.seed == 0:
            assert old.items() <= contents(out).items()
        else:
            assert motorlearn.load_agent(f"{out}/agent.npz").seed == len(run.episodes) == 1
        if result.exit_code == 0:
            break
    assert seeds == {0, 1}


COMPARE = "compare Rig-v0 --agents random --steps 5 --seeds 1 --no-videos --out o"


@pytest.mark.parametrize("second", [f"{TRAIN} --seed 1 --overwrite", COMPARE])
def test_a_second_command_in_the_folder_of_train_is_refused(command, second):
    results = []
    Rig.events = {1: lambda: results.append(command(second))}
    assert command(TRAIN).exit_code == 0
    assert "Another command is writing o" in results[0].stderr
    assert [run.seed for run in store.read_runs("o")] == [0]


def test_a_second_comparison_in_one_folder_is_refused(command, monkeypatch):
    results = []

    def run(*_):
        results.append(command(f"{COMPARE} -e max_episode_steps=3"))
        return 0

    monkeypatch.setattr("motorlearn.scripts.compare._run", run)
    assert command(COMPARE).exit_code == 0
    assert "Another command is writing o" in results[0].stderr


@pytest.mark.parametrize(("shared", "starts"), [(True, [0, 0, 0]), (False, [0, 10, 20])])
def test_no_step_spans_an_evaluation_on_the_same_robot(command, monkeypatch, shared, starts):
    robots, steps = [], []

    class Driver(gym.Env):
        observation_space = action_space = gym.spaces.Box(0, 100, (1,))

        def __init__(self):
            robots.append(robots[0] if shared and robots else {"count": 0})
            self.robot = robots[-1]

        def reset(self, *, seed=None, options=None):
            self.robot["count"] = 0
            return np.zeros(1, np.float32), {}

        def step(self, action):
            self.robot["count"] += 1
            return np.float32([self.robot["count"]]), 0.0, self.robot["count"] == 50, False, {}

    monkeypatch.setattr(gym.spec("Rig-v0"), "entry_point", Driver)
    monkeypatch.setattr(running, "evaluation_steps", lambda *_: [10, 20, 30])
    monkeypatch.setattr(RandomAgent, "_observe", lambda _, step: steps.append(step))
    assert command(f"{TRAIN} --steps 30 -e max_episode_steps=99").exit_code == 0
    assert [step.next_observation - step.observation for step in steps] == [1] * 30
    assert [step.observation for step in steps[::10]] == starts
