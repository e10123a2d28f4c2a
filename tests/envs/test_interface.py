import copy
import os
import pickle
import shutil
import subprocess
import sys
import time
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

import motorlearn.envs
from motorlearn.inlining import compile_inlining
from motorlearn.registration import ENVIRONMENTS

every_environment = pytest.mark.parametrize("name", ENVIRONMENTS)


def make(name, **options):
    return gym.make(f"motorlearn/{name}", **options)


def started(name, **options):
    noise = {"torque_noise": 0.1, "sensor_noise": 0.1} if name[0] in "OTS" else {}
    env = make(name, **noise, **options)
    env.reset(seed=3)
    return env


def play(env, steps):
    results = []
    for _ in range(steps):
        results.append(env.step(np.full(env.action_space.shape, 0.1)))
        if results[-1][2]:
            results.append(env.reset())
    return results


def python(code, **variables):
    hidden = ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER", "XDG_RUNTIME_DIR")
    settings = {key: value for key, value in os.environ.items() if key not in hidden} | variables
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@every_environment
def test_gymnasiums_checker_passes_without_warnings(name, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: None)
    with warnings.catch_warnings(action="error"):
        check_env(make(name).unwrapped)


@every_environment
def test_stable_baselines_checker_passes_without_warnings(name):
    checker = pytest.importorskip("stable_baselines3.common.env_checker")
    with warnings.catch_warnings(action="error"):
        checker.check_env(make(name, render_mode="rgb_array"), skip_render_check=False)


@every_environment
def test_results_are_the_callers_own(name):
    env, twin = started(name), started(name)
    kept = play(env, 3)
    copies = copy.deepcopy(kept)
    later = play(env, 3)
    assert data_equivalence(kept, copies, exact=True)
    for result in kept + later:
        result[0][:] = 7
        result[-1].clear()
    env.unwrapped.state[:] = 7
    play(twin, 6)
    assert data_equivalence(play(env, 3), play(twin, 3), exact=True)


@every_environment
def test_a_read_only_action_out_of_range_is_clipped_and_left_alone(name):
    env, twin = started(name), started(name)
    action = np.full(env.action_space.shape, 9.0)
    action.flags.writeable = False
    assert data_equivalence(env.step(action), twin.step([1] * len(action)), exact=True)
    assert (action == 9).all()


@every_environment
def test_bad_calls_name_their_cause_and_change_nothing(name):
    env, twin = started(name), started(name)
    size = env.action_space.shape[0]
    for action, cause in [
        ([np.nan] * size, "finite"),
        ([0] * (size - 1) + [-np.inf], "finite"),
        ([0] * (size + 1), "shape"),
        ([[0] * size], "shape"),
        (["up"] * size, "numbers"),
    ]:
        with pytest.raises(ValueError, match=cause):
            env.step(action)
    for call, cause in [
        ({"seed": 1, "options": {"stat": [0]}}, "Did you mean 'state'"),
        ({"seed": 1, "options": {"state": [1] * 5}}, "state"),
        ({"options": {"state": twin.unwrapped.state * np.nan}}, "finite"),
        ({"seed": -1}, "seed"),
    ]:
        with pytest.raises(ValueError, match=cause):
            env.unwrapped.reset(**call)
    assert data_equivalence(play(env, 3), play(twin, 3), exact=True)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("TwoLinkArm", {"masses": (1, -1)}, "masses must be 2 finite numbers"),
        ("TwoLinkArm", {"lengths": (1, 1, 1)}, "lengths must be 2"),
        ("TwoLinkArm", {"goal": (2, 2)}, r"goal \(2, 2\) is unreachable"),
        ("TwoLinkArm", {"goal": "randon"}, "Did you mean 'random'"),
        ("TwoLinkArm", {"mases": 2}, "Did you mean 'masses'"),
        ("TwoLinkArm", {"control": "rate"}, "torque_rate"),
        ("TwoLinkArm", {"friction": 50}, "friction must be at most"),
        ("TwoLinkArm", {"masses": 0.001}, "too small"),
        ("OneLinkArm", {"sensor_noise": -1}, "sensor_noise"),
        ("OneLinkArm", {"start": np.nan}, "start"),
        ("TwoLinkCircle", {"radius": 0.9}, "unreachable"),
        ("TwoLinkCircle", {"radius": 0.8, "centre": (-0.9, 0.0)}, "fast"),
        ("SwingUp", {"goal": 1}, "Unknown option 'goal'"),
        ("Basketball", {"distance": (7, 3)}, "near to far"),
        ("Basketball", {"feedback": "binry"}, "Did you mean 'binary'"),
        ("RacquetBounce", {"restitution": 1.1}, "restitution"),
        ("RacquetBounce", {"observe_ball": "no"}, "observe_ball"),
        ("RunningMachine", {"speeds": "randon"}, "Did you mean 'random'"),
        ("RunningMachine", {"speeds": [1] * 41}, "speeds must hold 1 to 40"),
        ("RunningMachine", {"speeds": [1, np.nan]}, "speeds must be 2 finite"),
        ("RunningMachineTorque", {"body_mass": 0.5}, "body_mass"),
    ],
)
@pytest.mark.parametrize("maker", [gym.make, gym.make_vec])
def test_bad_options_get_one_line_that_names_them(maker, name, options, cause):
    with pytest.raises(ValueError, match=cause) as error:
        maker(f"motorlearn/{name}-v0", **options)
    assert "\n" not in str(error.value)


def test_stepping_needs_a_running_episode():
    env = make("Basketball-v0", render_mode="rgb_array")
    for call in (env.render, lambda: env.step([0, 0])):
        with pytest.raises(gym.error.ResetNeeded):
            call()
    env.reset()
    env.step([0, 0])
    with pytest.raises(gym.error.ResetNeeded):
        env.step([0, 0])


@pytest.mark.parametrize(("limit", "cut_at"), [(None, [250]), (280, [280]), (-1, [])])
def test_max_episode_steps_is_honoured(limit, cut_at):
    results = play(started("SwingUpBalance-v0", max_episode_steps=limit), 300)
    assert [step for step, result in enumerate(results, 1) if result[3]][:1] == cut_at


def test_an_assigned_generator_decides_the_episodes():
    def starts(seed):
        env = started("RacquetBounce-v0")
        env.np_random = np.random.default_rng(seed)
        return [env.reset()[0][2] for _ in range(2)]

    assert starts(0) == starts(0)
    assert len({*starts(0), *starts(1)}) == 4


@every_environment
@pytest.mark.parametrize("mode", ["rgb_array", "human"])
def test_copies_carry_on_identically_after_a_render(name, mode, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: None)
    env = started(name, render_mode=mode)
    play(env, 1 if mode == "human" else 5)
    env.render()
    twins = [copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    expected = play(env, 1 if mode == "human" else 60), env.render()
    for twin in twins:
        assert data_equivalence((play(twin, 1 if mode == "human" else 60), twin.render()), expected)
        twin.close()
    env.close()


@every_environment
def test_frames_show_the_action_and_forget_the_last_episode(name):
    env = started(name, render_mode="rgb_array")
    first, frames = env.render(), []
    assert (first.shape, first.dtype) == ((500, 500, 3), np.uint8)
    for action in (0.3, -0.3):
        env.step(np.full(env.action_space.shape, action))
        frames.append(env.render())
        env.reset(seed=3)
        assert (env.render() == first).all()
    assert (frames[0] != frames[1])[70:].any()
    if hasattr(task := env.unwrapped.task, "dt"):
        assert env.metadata["render_fps"] == pytest.approx(1 / task.dt)


@pytest.mark.parametrize(
    ("name", "options", "steps", "seconds"),
    [
        ("SwingUp-v0", {}, 10, 0.2),
        ("Basketball-v0", {"speed_noise": 0, "angle_noise": 0}, 1, 1.68),  # 10 m/s at 45°
    ],
)
def test_a_window_plays_at_real_speed(name, options, steps, seconds, monkeypatch):
    clock = [100.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(time, "sleep", lambda wait: clock.__setitem__(0, clock[0] + wait))
    with make(name, render_mode="human", **options) as env:
        env.reset()
        for _ in range(steps):
            env.step(np.zeros(env.action_space.shape))
    assert clock[0] - 100 == pytest.approx(seconds, abs=0.021)


def test_imports_are_lazy_and_rendering_is_silent_with_no_display():
    code = """
import sys, gymnasium as gym, motorlearn
assert not {"numba", "pygame", "torch"} & set(sys.modules)
gym.make("motorlearn:motorlearn/SwingUp-v0").reset()
assert not {"pygame", "torch"} & set(sys.modules)
envs = [gym.make("motorlearn/SwingUp-v0", render_mode=m) for m in ("human", "human", "rgb_array")]
for env in envs:
    env.reset()
envs[0].close(), envs[0].close()
import pygame
for _ in range(2):
    envs[1].step([1]), envs[2].step([1])
    assert envs[2].render().std() > 10
    pygame.quit()  # As Gymnasium's own environments do on closing
for env in envs:
    env.close()
"""
    assert python(code) == ""


def test_an_install_with_nowhere_to_cache_still_runs(tmp_path):
    # A file in place of each folder stops even the superuser from writing there.
    package = tmp_path / "motorlearn"
    skipped = shutil.ignore_patterns("__pycache__", "agents", "scripts", "envs")
    shutil.copytree(Path(motorlearn.__file__).parent, package, ignore=skipped)
    shutil.copytree(Path(motorlearn.envs.__file__).parent, package / "envs", ignore=skipped)
    for folder in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    nowhere = str(package / "__pycache__")
    code = f"""
import sys
sys.path.insert(0, {str(tmp_path)!r})
import gymnasium as gym
env = gym.make("motorlearn:motorlearn/Basketball-v0")
env.reset()
print(env.step([-1, -1])[1], type(env).kernel.stats.cache_path)
"""
    assert python(code, HOME=nowhere, XDG_CACHE_HOME=nowhere, NUMBA_CACHE_DIR="") == "0.0 None\n"


def test_a_later_process_compiles_nothing():
    code = f"""
import gymnasium as gym, motorlearn
for name in {list(ENVIRONMENTS)}:
    env = gym.make(f"motorlearn/{{name}}")
    env.reset()
    print(len(type(env.unwrapped).kernel.stats.cache_misses), end="")
"""
    python(code)
    assert python(code) == "0" * len(ENVIRONMENTS)


def test_editing_an_inlined_file_renames_the_cached_kernel(tmp_path):
    source, names = tmp_path / "callee.py", []
    for text in ("a", "a", "b"):
        source.write_text(text)
        names.append(compile_inlining(lambda: 0, "kernel", source).py_func.__qualname__)
    assert names[0] == names[1] != names[2]
