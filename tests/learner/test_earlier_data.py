"""Starting from earlier data, changing options on loading, and diagnosing."""

import gymnasium as gym
import numpy as np
import pytest
from click.testing import CliRunner

import motorlearn
from motorlearn.scripts.cli import main

ENV = "Pendulum-v1"


def score(agent, env=ENV):
    return motorlearn.evaluate(agent, env, episodes=1).mean_return


def recorded(count=2, steps=40):
    env, rng, episodes = gym.make(ENV), np.random.default_rng(0), []
    for seed in range(count):
        actions, first = rng.uniform(-2, 2, (steps, 1)).astype(np.float32), env.reset(seed=seed)[0]
        seen, rewards, *_ = zip(*map(env.step, actions), strict=True)
        episodes.append(
            {"observations": np.array([first, *seen]), "actions": actions, "rewards": rewards}
        )
    return episodes


@pytest.fixture(scope="module")
def teacher():
    return motorlearn.make_agent("hyperbf", ENV, 0).learn(220)


def test_episodes_as_dicts_or_tuples_need_no_practice():
    episodes = recorded()
    for model in (episodes, [tuple(each.values()) for each in episodes], episodes[0]):
        assert score(motorlearn.make_agent("hyperbf", ENV, 0, model=model)) > -130


def test_a_minari_dataset_needs_no_practice(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    ends = {"terminations": [False] * 40, "truncations": [False] * 39 + [True]}
    buffers = [
        EpisodeBuffer(**each | {"rewards": [*each["rewards"]]}, **ends) for each in recorded()
    ]
    with pytest.warns(UserWarning, match="."):
        dataset = minari.create_dataset_from_buffers("pendulum/random-v0", buffers, ENV)
    agent = motorlearn.make_agent("hyperbf", ENV, 0, model=dataset)
    assert len(agent.experience) == 80 and score(agent) > -130


def test_another_agent_or_its_file_lends_its_steps(teacher, tmp_path):
    teacher.save(tmp_path / "teacher.npz")
    for model in (teacher, tmp_path / "teacher.npz"):
        pupil = motorlearn.make_agent("lwr", ENV, 1, model=model)
        assert (len(pupil.experience), pupil.num_timesteps) == (220, 0) and score(pupil) > -130
    with pytest.raises(ValueError, match="had 3 observation entries"):
        motorlearn.make_agent("hyperbf", "MountainCarContinuous-v0", model=teacher)


def test_a_baseline_lends_its_replay_buffer():
    pytest.importorskip("sb3_contrib")
    sac = motorlearn.make_agent("sac", ENV, 0, squash_rewards=True).learn(60)
    agent = motorlearn.make_agent("hyperbf", ENV, 0, model=sac)
    angle, speed = np.arctan2(*agent.rows.before.T[1::-1]), agent.rows.before[:, 2]
    paid = -(angle**2 + 0.1 * speed**2 + 0.004 * agent.rows.actions[:, 0] ** 2)
    np.testing.assert_allclose(agent.rows.rewards, paid, atol=1e-4)
    assert score(agent) > -130


def test_steps_pass_between_a_described_task_and_the_same_one_undescribed():
    untold = motorlearn.make_agent("hyperbf", "OneLinkArm", 0, describe=False).learn(100)
    told = motorlearn.make_agent("hyperbf", "OneLinkArm", 0, model=untold)
    assert score(told, "OneLinkArm") == pytest.approx(-2.28652, rel=0.05)


def test_earlier_rewards_for_another_task_are_dropped(teacher):
    class Hanging(gym.Wrapper):
        def step(self, action):
            observation, _, *rest = self.env.step(action)
            return observation, -10.0 * observation[0] - observation[2] ** 2, *rest

    agent = motorlearn.make_agent("hyperbf", Hanging(gym.make(ENV)), 0, model=teacher).learn(80)
    assert np.isnan(agent.rows.rewards[:220]).all()
    assert score(agent, Hanging(gym.make(ENV))) > 1000  # Staying at the top earns −2,000.


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observations": np.zeros((40, 3))}, "40 actions need 41 observations"),
        ({"observations": np.full((41, 3), np.nan)}, "Episode 1 .* not finite"),
        ({"observations": np.zeros((41, 2))}, "shape"),
        ({"actions": np.full((40, 1), 3.0)}, "outside the action space"),
        ({"actions": None}, "needs observations and actions"),
    ],
)
def test_a_faulty_episode_is_named(change, message):
    first, second = recorded()
    with pytest.raises(ValueError, match=message):
        motorlearn.make_agent("hyperbf", ENV, model=[first, second | change])


def test_options_change_on_loading(teacher, tmp_path):
    teacher.save(path := tmp_path / "agent.npz")
    agent = motorlearn.load_agent(path, horizon=60, feedback="lqr", regressor="rbf")
    assert agent.predict(np.array([0.0, 1, 0]))[1][0].plan.controls.shape == (59, 1)
    assert isinstance(agent.belief.motion.model.regressor.regressor, motorlearn.RBF)
    assert len(motorlearn.load_agent(path, model=recorded()).experience) == 300
    with pytest.raises(ValueError, match="Did you mean 'horizon'"):
        motorlearn.load_agent(path, horizn=60)
    motorlearn.make_agent("feedforward", "TwoLinkCircle").save(path)
    assert motorlearn.load_agent(path, damping=0.1).settings.damping == 0.1
    with pytest.raises(ValueError, match="regressor shaped what this feedforward agent"):
        motorlearn.load_agent(path, regressor="linear")


def test_a_diagnosis_reports_what_was_found_and_changes_nothing(teacher):
    before, diagnosis = score(teacher), teacher.diagnose()
    assert diagnosis.structure[2] == "speed of entry 0" and "0.05" in diagnosis.notes[0]
    assert max(diagnosis.one_step_error, diagnosis.twenty_step_error, diagnosis.reward_error) < 0.01
    assert diagnosis.cause.startswith("Its models predict well")
    assert len(diagnosis.plot().axes) == 3 and score(teacher) == before


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"show": lambda x, t: x[:1]}, "cannot predict entry 0 one step ahead"),
        ({"pay": lambda x, u, t: 0.0}, "No state has yet paid more"),
        ({"pay": lambda x, u, t: np.cos(x[0]) + 3 * np.sin(t * t)}, "predicts the reward poorly"),
    ],
)
def test_a_diagnosis_names_the_cause(systems, change, cause):
    env = systems.pendulum(lambda x, u, t: np.cos(x[0]), steps=50)
    vars(env).update(change)
    env.observation_space = gym.spaces.Box(-np.inf, np.inf, env.reset()[0].shape, float)
    assert cause in motorlearn.make_agent("hyperbf", env, 0, restarts=2).learn(150).diagnose().cause


def test_the_command_prints_a_run_s_diagnosis_and_plots_it(tmp_path):
    def run(*arguments):
        return CliRunner().invoke(main, [*map(str, arguments)])

    assert run("train", "OneLinkArm", "--steps", 100, "--out", tmp_path / "run").exit_code == 0
    result = run("diagnose", tmp_path / "run")
    assert "1: speed of entry 0" in result.output and "Trial 2 promised -2.2" in result.output
    assert (tmp_path / "run" / "diagnosis.png").stat().st_size > 10_000
    motorlearn.make_agent("random", ENV).save(tmp_path / "random.npz")
    assert "learns no model of motion" in run("diagnose", tmp_path / "random.npz").output
