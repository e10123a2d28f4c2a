import time
from types import SimpleNamespace

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pygame
import pytest
from click.testing import CliRunner
from gymnasium.utils.env_checker import data_equivalence
from PIL import Image, ImageSequence

import motorlearn
from motorlearn.agents.vectors import native_vector
from motorlearn.envs.rendering.canvas import BLUE
from motorlearn.scripts.benchmarks.measure import peak_mb
from motorlearn.scripts.cli import main
from motorlearn.scripts.playback.episode import Recording, TrialRecorder, record
from motorlearn.scripts.playback.player import Player
from motorlearn.scripts.playback.show import Show
from motorlearn.scripts.playback.sources import load_panels
from motorlearn.scripts.playback.video import write_video


class Steady:
    """Holds one action and, if given a plan, remembers what is left of it."""

    def __init__(self, action, plan=None):
        self.action, self.plan = action, plan

    def predict(self, observation, state, episode_start, deterministic):
        assert episode_start.tolist() == [state is None]
        if self.plan is None:
            return self.action, (None,)
        left = self.plan if state is None else state[0].planned_angles[1:]
        return self.action, (SimpleNamespace(planned_angles=left),)


def arm(steps=10, plan=None):
    env = gym.make("motorlearn/TwoLinkArm-v0", max_episode_steps=steps)
    return record(Steady([0.5, 0.3], plan), env)


def live(name, action, **options):
    env = gym.make(name, render_mode="rgb_array", **options)
    env.reset(seed=4)
    frames, rewards, over = [env.render()], [], False
    while not over:
        _, reward, terminated, truncated, _ = env.step(action)
        frames.append(env.render())
        rewards.append(reward)
        over = terminated or truncated
    return frames, rewards


@pytest.mark.parametrize(
    ("name", "action", "options"),
    [
        ("motorlearn/OneLinkArm-v0", [0.4], {"goal": "random", "torque_noise": 0.2}),
        ("motorlearn/TwoLinkCircle-v0", [0.4, 0.1], {"lengths": np.array([1.2, 0.9])}),
        ("motorlearn/RacquetBounce-v0", [0.1], {"observe_ball": False}),
        ("Pendulum-v1", np.float32([1.0]), {"g": 5.0}),
        ("CartPole-v1", 1, {}),
    ],
)
def test_a_saved_recording_replays_what_was_seen_live(name, action, options, tmp_path):
    options = options | {"max_episode_steps": 25 if "Racquet" in name else 6}
    record(Steady(action), gym.make(name, **options), seed=4).save(tmp_path / "one.npz")
    recording, (frames, rewards) = (
        Recording.load(tmp_path / "one.npz"),
        live(name, action, **options),
    )
    assert recording.rewards.tolist() == rewards
    assert np.array_equal(list(recording.frames()), frames)
    assert (recording.success is None) == ("motorlearn" not in name)


def test_a_shot_plays_its_whole_flight():
    env = gym.make("motorlearn/Basketball-v0", speed_noise=0, angle_noise=0)
    recording = record(Steady([0, 0]), env)
    frames = recording.frames()
    assert (len(frames) - 1) / recording.fps == pytest.approx(1.68, abs=0.021)  # 10 m/s at 45°
    assert (frames[20] != frames[21])[70:].any()


def test_a_wrapped_foreign_environment_is_never_replayed_wrongly():
    def wrapped(**options):
        env = gym.make("Pendulum-v1", max_episode_steps=4, **options)
        return gym.wrappers.RescaleAction(env, np.float32(-1), np.float32(1))

    with pytest.raises(ValueError, match="render_mode='rgb_array'"):
        record(Steady(np.float32([1])), wrapped()).frames()
    filmed = record(Steady(np.float32([1])), wrapped(render_mode="rgb_array"), 4).frames()
    assert np.array_equal(filmed[:], live("Pendulum-v1", np.float32([2]), max_episode_steps=4)[0])


def test_a_file_cannot_make_us_import_a_module():
    recording = arm()
    recording.environment["id"] = "this:Anything-v0"
    with pytest.raises(ValueError, match="not registered"):
        recording.frames()


@pytest.mark.parametrize("name", ["motorlearn/RacquetBounce-v0", "Pendulum-v1"])
def test_recording_trials_changes_nothing(name):
    plain, recorder = (gym.make(name, max_episode_steps=4) for _ in range(2))
    recorder = TrialRecorder(recorder)
    agents = [motorlearn.make_agent("random", env, seed=0) for env in (plain, recorder)]
    for agent in agents:
        agent.learn(6).learn(4)
    assert agents[0].world == agents[1].world
    trials = recorder.recordings
    assert [(trial.label, len(trial.frames())) for trial in trials] == [
        ("trial 1", 5),
        ("trial 2", 5),
        ("trial 3", 3),
    ]
    assert data_equivalence(plain.step([0.5]), recorder.step([0.5]), exact=True)


def test_the_plan_is_drawn_as_a_ghost(tmp_path):
    plan = np.linspace([2, 0], [3, 1], 10)
    arm(plan=plan).save(tmp_path / "planned.npz")
    planned, plain = Recording.load(tmp_path / "planned.npz"), arm()
    assert planned.plans[3, :7] == pytest.approx(plan[3:])
    assert plain.plans is None
    changed = (planned.frames()[3] != plain.frames()[3]).any(axis=2)
    assert changed[round(253 - 100 * np.sin(3)), round(250 + 100 * np.cos(3))]  # The last elbow
    assert (planned.frames(ghost=False)[3] == plain.frames()[3]).all()


def test_panels_share_a_clock_and_trials_follow_each_other():
    short, long = arm(5).labelled("x" * 5000 + "\0\n"), arm(40)
    show = Show([[short, long], short])
    assert show.starts == pytest.approx([0, 0.12 + 0.4])
    assert show.duration == pytest.approx(0.52 + 0.82)
    frame = show.draw(0.52 + 7 * 0.02)
    assert (frame[-500:, :500] == long.frames()[7]).all()
    assert (frame[-500:, 500:] == short.frames()[-1]).all()
    with pytest.raises(ValueError, match="panels"):
        Show([short, []])


@pytest.mark.parametrize(
    ("name", "speed"), [("TwoLinkArm", 1), ("TwoLinkArm", 2), ("RacquetBounce", 1)]
)
def test_a_gif_lasts_as_long_as_the_episode(name, speed, tmp_path):
    env = gym.make(f"motorlearn/{name}-v0", max_episode_steps=19)
    recording = record(Steady(np.zeros(env.action_space.shape)), env)
    write_video(recording, tmp_path / "a %d: b.gif", speed)
    with Image.open(tmp_path / "a %d: b.gif") as gif:
        delays = [frame.info["duration"] for frame in ImageSequence.Iterator(gif)]
        last = np.array(gif.convert("RGB"), dtype=float)
    seconds = (len(recording.rewards) + 1) * env.unwrapped.task.dt
    assert min(delays) >= 20
    assert sum(delays) / 1000 == pytest.approx(seconds / speed, abs=0.015)
    assert abs(last[-500:] - recording.frames()[-1]).mean() < 0.5


def test_an_mp4_has_every_frame_of_every_panel(tmp_path):
    write_video([arm(), arm(5)], tmp_path / "both.MP4")
    about, *frames = imageio_ffmpeg.read_frames(str(tmp_path / "both.MP4"))
    assert (about["fps"], about["size"], len(frames)) == (50, (1000, 552), 11)


def test_a_failed_video_leaves_the_old_one(tmp_path, monkeypatch):
    def draw(self, seconds):
        if seconds > 0.1:
            raise KeyboardInterrupt
        return np.zeros((552, 500, 3), dtype=np.uint8)

    (video := tmp_path / "old.mp4").write_text("old")
    monkeypatch.setattr(Show, "draw", draw)
    with pytest.raises(KeyboardInterrupt):
        write_video(arm(), video)
    assert (video.read_text(), list(tmp_path.iterdir())) == ("old", [video])


def test_keys_and_mouse_control_the_player():
    player = Player(Show([[arm(9), arm(9)]]))

    def after(*keys, wait=0.0):
        for key in keys:
            player.handle(pygame.Event(pygame.KEYDOWN, key=key))
        player.advance(wait)
        return pytest.approx(player.seconds)

    assert after(wait=0.05) == 0.05
    assert after(pygame.K_UP, wait=0.05) == 0.15
    assert after(pygame.K_SPACE, wait=1) == 0.15
    assert after(pygame.K_RIGHT, pygame.K_RIGHT, pygame.K_LEFT) == 0.16
    assert after(pygame.K_PAGEDOWN) == 0.6
    assert after(pygame.K_END, pygame.K_RIGHT) == 0.78
    assert after(pygame.K_PAGEUP, pygame.K_LEFT) == 0
    assert after(pygame.K_SPACE, pygame.K_DOWN, pygame.K_DOWN, wait=0.2) == 0.1
    player.handle(pygame.Event(pygame.MOUSEBUTTONDOWN, button=1, pos=(16, 560)))
    player.handle(pygame.Event(pygame.MOUSEMOTION, pos=(250, 560)))
    assert after(wait=1) == 0.4
    player.handle(pygame.Event(pygame.MOUSEBUTTONUP, button=1, pos=(250, 560)))
    player.handle(pygame.Event(pygame.MOUSEMOTION, pos=(0, 560)))
    assert after(wait=0.2) == 0.5


def test_the_window_fits_the_screen_and_quits(monkeypatch):
    player, polls = Player(Show([arm()] * 4)), iter([[], [pygame.Event(pygame.QUIT)]])
    monkeypatch.setattr(time, "sleep", lambda _: None)
    monkeypatch.setattr(pygame.event, "get", lambda: next(polls))
    player.run()
    assert player.seconds > 0
    assert player.draw().shape[1] < pygame.display.get_desktop_sizes()[0][0] < 2000


def command(*words):
    return CliRunner().invoke(main, [str(word) for word in words])


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("play") / "results"
    done = command(
        *("compare", "OneLinkArm-v0", "Basketball-v0", "--agents", "random", "--seeds", 2),
        *("--steps", 100, "--workers", 1, "--out", folder),
    )
    assert done.exit_code == 0, done.output
    return folder


def test_panels_come_from_a_comparison(results):
    [[last]] = load_panels([results])
    assert (last.label, last.environment["id"]) == (
        "random after 100 steps",
        "motorlearn/OneLinkArm-v0",
    )
    [trials] = load_panels([results], trials=True)
    assert [trial.label for trial in trials[-2:]] == ["random after 50 steps", last.label]
    [[shot]] = load_panels([results], env="Basketball", agents=["random"], seed=1)
    assert shot.environment["id"] == "motorlearn/Basketball-v0"
    files = sorted(results.rglob("episodes/*.npz"))[:2]
    assert [len(panel) for panel in load_panels(files)] == [1, 1]
    assert [len(panel) for panel in load_panels(files, trials=True)] == [2]


def test_play_overwrites_only_when_asked(results, tmp_path):
    (video := tmp_path / "arm.gif").write_text("old")
    assert "--overwrite" in command("play", results, "--video", video).output
    assert video.read_text() == "old"
    assert command("play", results, "--video", video, "--overwrite", "--speed", 4).exit_code == 0
    assert video.read_bytes().startswith(b"GIF")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ((), "no display"),
        (("--agents", "randm"), "Did you mean 'random'"),
        (("--env", "Basketbal-v0"), "Did you mean"),
        (("--seed", 7), "Unknown seed"),
        (("--video", "arm.avi"), ".mp4"),
        (("--speed", 0), "--speed"),
        (("--import", "absent_module"), "cannot be imported"),
        ((__file__,), "not a saved recording"),
    ],
)
def test_play_names_what_is_wrong_in_one_line(results, words, cause):
    done = command("play", results, *words)
    assert done.exit_code != 0
    assert cause in done.output
    assert done.output.count("\n") == 1


class Blind(gym.Env):
    """Draws nothing, is not registered, and counts up in one entry of its observation."""

    observation_space, action_space = gym.spaces.Box(-9, 9, (40,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.seen = np.zeros(40, np.float32)
        return self.seen, {}

    def step(self, action):
        self.seen[1] += 1
        return self.seen, 1.0, self.seen[1] == 4, False, {}


def test_an_environment_that_draws_nothing_plays_as_a_chart(tmp_path):
    record(Steady(0), Blind()).save(tmp_path / "blind.npz")
    recording = Recording.load(tmp_path / "blind.npz")
    assert len(recording.traces) == 16
    assert recording.traces["observation 2"].tolist() == [0, 1, 2, 3, 4]
    dots = [np.argwhere((frame[68:96, 110:] == BLUE).all(axis=2)) for frame in recording.frames()]
    rows, columns = np.array([dot.mean(axis=0) for dot in dots]).T
    assert (np.diff(rows) < 0).all() and np.diff(columns) == pytest.approx([90] * 4, abs=1)


def test_many_trials_hold_one_scene():
    trials = [arm(2)] * 100
    Show([trials[:1]])
    assert peak_mb(lambda: Show([trials])) < 10  # A scene is 0.75 MB.


def test_plans_take_no_more_room_a_step_in_a_long_episode():
    assert arm(3, plan=np.zeros((5000, 2))).plans.shape == (3, 256, 2)


@pytest.mark.parametrize("watcher", [TrialRecorder, gym.wrappers.RecordEpisodeStatistics])
def test_an_agent_that_was_watched_is_saved_with_its_environment(watcher, tmp_path):
    env = watcher(gym.make("motorlearn/OneLinkArm-v0", masses=2, max_episode_steps=7))
    agent = motorlearn.make_agent("random", env, seed=0).learn(3)
    agent.save(tmp_path / "agent.npz")
    loaded = motorlearn.load_agent(tmp_path / "agent.npz").learn(2)
    assert loaded.env.unwrapped.options["masses"] == 2 and loaded.env.spec.max_episode_steps == 7
    assert native_vector(env, 8) is None  # Copies would practise unseen.


def test_an_environment_that_cannot_draw_here_is_charted(tmp_path, monkeypatch):
    env = gym.make("Pendulum-v1", max_episode_steps=4)
    record(motorlearn.make_agent("random", env, seed=0), env).save(tmp_path / "swing.npz")

    def render(self):
        raise RuntimeError("an OpenGL platform library\nhas not been loaded")

    monkeypatch.setattr(type(env.unwrapped), "render", render)
    line = ["play", str(tmp_path / "swing.npz"), "--video", str(tmp_path / "swing.gif")]
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    why, wrote = result.stderr.splitlines()
    assert "charted" in why and "OpenGL platform library has not" in why and "Wrote" in wrote
    assert Image.open(tmp_path / "swing.gif").n_frames == 5
