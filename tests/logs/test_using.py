"""A fitted model in use: simulating, testing, the environment, agents and the command."""

import copy
import inspect
import pickle

import gymnasium as gym
import numpy as np
import pytest
from click.testing import CliRunner
from gymnasium.utils.env_checker import check_env

import motorlearn
from motorlearn.agents.logs.coverage import OutsideLogsWarning
from motorlearn.agents.logs.model import FittedModel
from motorlearn.scripts.cli import main
from motorlearn.scripts.comparison.store import read_runs
from motorlearn.scripts.fit import fit
from motorlearn.scripts.playback.episode import Recording


class Push:
    def predict(self, observation, state, episode_start, deterministic):
        return [0.5], None


def test_simulate_takes_one_run_or_a_batch(model):
    starts, torques = np.array([[0.1, 0], [1, 2]]), np.ones((2, 5, 1))
    batch = model.simulate(starts, torques)
    assert batch.shape == (2, 6, 2)
    np.testing.assert_array_equal(batch[:, 0], starts)
    np.testing.assert_array_equal(model.simulate([1, 2], [1] * 5), batch[1])
    np.testing.assert_array_equal(model.simulate([1, 2], []), [[1, 2]])
    for state, bad in (
        ([1], [1]),
        ([1, 2], np.ones((5, 2))),
        ([1, 2], [np.nan]),
        (starts, torques[:1]),
    ):
        with pytest.raises(ValueError, match=r"state|torques"):
            model.simulate(state, bad)


def test_the_report_shows_a_wrong_model(model, pendulum):
    held_out = pendulum.log(5, 4)
    right, wrong = model.test(held_out, 0.3), model.test(held_out.eval("u = u + 1"), 0.3)
    assert (
        right.errors.shape == (31, 1)
        and right.error < 0.002 < 0.1 < right.constant_speed_errors[-1, 0]
    )
    assert wrong.error == pytest.approx(0.5 * (1 / 0.2) * 0.3**2, rel=0.2)
    with pytest.raises(ValueError, match="long enough"):
        model.test(held_out, 10)


def test_the_environment_follows_the_model(model):
    env = model.make_env(start=[0.5, 0], goal=1, horizon=3, torque_limits=2)
    check_env(env, skip_render_check=True)
    env.reset()
    twin, expected = copy.deepcopy(env), model.simulate([0.5, 0], [2, 2, 2])
    for step in (1, 2, 3):
        observation, reward, terminated, _, _ = env.step([7])
        angle, speed = expected[step]
        np.testing.assert_array_equal(observation, [angle, speed, step / 3])
        np.testing.assert_array_equal(twin.step([1])[0], observation)
        assert reward == pytest.approx(-0.01 * ((angle - 1) ** 2 + 0.01 * speed**2 + 0.01))
        assert terminated == (step == 3)
    with pytest.raises(gym.error.ResetNeeded):
        env.step([0])
    assert env.reset(options={"state": [1, 2]})[0].tolist() == [1, 2, 0]
    with pytest.raises(ValueError, match="action"):
        env.step([np.nan])
    with pytest.raises(ValueError, match="reset option"):
        env.reset(options={"stat": [0, 0]})


def test_a_model_starts_an_agent_off(model, tmp_path):
    model.save(tmp_path / "rig.npz")
    env = model.make_env(goal=0.5, horizon=60)
    agent = motorlearn.make_agent("lagrangian", env, seed=0, model=tmp_path / "rig.npz")
    idle = -60 * 0.01 * 0.5**2
    assert motorlearn.evaluate(agent, env, episodes=1).mean_return > 0.6 * idle
    assert agent.num_timesteps == 0


@pytest.fixture
def command(log, pendulum, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log.to_csv("a.csv")
    pendulum.log(5, 3).to_csv("$b_$.csv")
    return lambda line: CliRunner().invoke(main, f"fit a.csv --angles q --torques u {line}".split())


def test_the_command_writes_a_model_a_report_and_a_plot(command, model, tmp_path):
    result = command("--test $b_$.csv --out out/rig.npz")
    assert result.exit_code == 0, result.output
    assert "held-out" in result.output and f"{model.test('$b_$.csv').error:#.3g}" in result.output
    assert (tmp_path / "out/rig.png").read_bytes().startswith(b"\x89PNG")
    loaded = motorlearn.load_model("out/rig.npz")
    np.testing.assert_array_equal(*(m.simulate([1, 0], np.ones(9)) for m in (loaded, model)))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--out old.npz", "pass --overwrite"),
        ("--out a.csv --overwrite", "one of the logs"),
        ("--out new.png", "cannot both be"),
        ("--out new.npz --test a.csv", "not held out"),
        ("--out new.npz --time t", "a.csv, row 1: there is no column 't'"),
        ("--out old.npz --overwrite --test old.npz", "one of the logs"),
        ("--out new.npz --test old.npz", "old.npz cannot be read as NumPy"),
    ],
)
def test_the_command_refuses_in_one_line_and_changes_nothing(command, tmp_path, line, message):
    (tmp_path / "old.npz").write_text("earlier work")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = command(line)
    assert result.exit_code == 1 and message in result.output and result.output.count("\n") == 1
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_agent_carries_the_model_that_it_practised_on(model, tmp_path):
    agent = motorlearn.make_agent("random", model.make_env(goal=0.5, horizon=9), seed=0)
    agent.save(tmp_path / "agent.npz")
    loaded = motorlearn.load_agent(tmp_path / "agent.npz")
    scores = [motorlearn.evaluate(Push(), each.env, 1).mean_return for each in (agent, loaded)]
    assert scores[0] == scores[1] and loaded.learn(12).trials == 2


def test_the_commands_train_on_a_model_and_play_without_its_file(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("rig.npz")
    line = "train FittedArm-v0 -e model=rig.npz -e goal=0.5 -e horizon=60 --agent lagrangian"
    result = CliRunner().invoke(main, f"{line} -a model=rig.npz --steps 0 --out o".split())
    assert result.exit_code == 0, result.output
    (tmp_path / "rig.npz").unlink()
    [run], agent = read_runs("o"), motorlearn.load_agent("o/agent.npz")
    assert run.settings["model"] == "rig.npz"
    score = motorlearn.evaluate(agent, agent.env, 1).mean_return
    assert score == pytest.approx(run.curve[-1].mean_return)
    recording = Recording.load(run.episodes[-1])
    assert (list(recording.traces), recording.fps) == (["angle 1", "speed 1"], 100)
    assert recording.traces["angle 1"].max() > 0.3
    assert CliRunner().invoke(main, ["play", "o", "--video", "o.mp4"]).exit_code == 0


def test_the_environment_shares_no_array_and_survives_bad_input_and_copying(model):
    env = gym.make("motorlearn/FittedArm-v0", model=model, torque_limits=1e4)
    first, action = env.reset()[0], np.array([7.0])
    action.flags.writeable = False
    second = env.step(action)[0]
    twin, kept = pickle.loads(pickle.dumps(env)), second.copy()
    second[:] = 9
    for bad in ([np.nan], [np.inf], [0, 0]):
        with pytest.raises(ValueError, match="action"):
            env.step(bad)
    for _ in range(199):  # Full torque, far beyond the logs', to the end.
        observation = env.step(action)[0]
        assert observation in env.observation_space and (observation == twin.step(action)[0]).all()
    assert not first.any() and kept[1] > 0 and action == 7
    for options in ({"model": None}, {"torque_limits": -1}, {"horizon": 10**9}, {"goal": [1, 2]}):
        with pytest.raises(ValueError, match=r"model|limit|horizon|goal"):
            gym.make("motorlearn/FittedArm-v0", **{"model": model} | options)


def test_a_model_cut_short_or_needing_pickle_is_refused(model, tmp_path):
    model.save(path := tmp_path / "rig.npz")
    path.write_bytes(path.read_bytes()[:2000])
    np.savez(tmp_path / "pickled.npz", motorlearn=np.array([print]))
    for name, cause in (("rig.npz", "incomplete"), ("pickled.npz", "pickle=False")):
        for load in (motorlearn.load_model, Recording.load):
            with pytest.raises(ValueError, match=cause):
                load(tmp_path / name)


def test_the_command_has_the_names_and_defaults_of_the_function():
    options = {option.name: option.to_info_dict()["default"] for option in fit.params}
    for function in (motorlearn.fit_model, FittedModel.test):
        for name, parameter in inspect.signature(function).parameters.items():
            assert name in options or name == "self"
            assert parameter.default in (parameter.empty, options.get(name))


@pytest.mark.parametrize(("name", "limit"), [("lagrangian", 0.01), ("hyperbf", 0.03)])
def test_torque_and_mass_matrix_are_the_pendulums(model, log, name, limit):
    model = (
        model
        if name == "lagrangian"
        else motorlearn.fit_model(log, angles="q", torques="u", model=name)
    )
    angles, speeds = np.hsplit(model.transitions[0][::100], 2)
    true = 0.2 * 4 + 3 * np.sin(angles) + 0.05 * speeds
    np.testing.assert_allclose(model.torque(angles, speeds, 4 + 0 * angles), true, atol=limit)
    np.testing.assert_allclose(model.mass_matrix(angles[0]), [[0.2]], rtol=limit)
    assert model.test(log).torque_error < 0.03  # The encoder's noise is in the accelerations.
    if name == "hyperbf":
        with pytest.warns(OutsideLogsWarning):
            model.simulate([3, 0], [0])
        assert model.test(log).outside < 0.1 < 0.9 < model.test(log.eval("q = q + 3")).outside


def test_commands_and_actions_come_through_the_delay(log):
    late = motorlearn.fit_model(log.assign(u=log["u"].shift(-4)).dropna(), angles="q", torques="u")
    expected = late.simulate([0, 0], [-1, 0, 1, 1])
    np.testing.assert_allclose(
        late.simulate([0, 0], [1] * 4, earlier=[-1, 0]), expected, atol=0.003
    )
    env = late.make_env(torque_limits=1)
    env.reset()
    np.testing.assert_allclose([env.step([1])[0][1] for _ in range(3)], [0, 0, 0.05], atol=0.003)


def test_an_agent_begins_with_the_models_own_parameters(model, log):
    starts, torques = np.array([[0.3, 1.0], [2.5, -6]]), np.ones((2, 20, 1))
    geared = motorlearn.fit_model(log, angles="q", torques="u", currents=True)
    for fitted, limit in ((model, 1e-9), (geared, 0.02)):
        agent = motorlearn.make_agent("lagrangian", fitted.make_env(goal=0.5), seed=0, model=fitted)
        expected = fitted.simulate(starts, torques)
        np.testing.assert_allclose(
            agent.belief.dynamics.simulate(starts, torques), expected, atol=limit
        )
    np.testing.assert_allclose(
        agent.learn(30).belief.dynamics.simulate(starts, torques), expected, atol=0.05
    )
