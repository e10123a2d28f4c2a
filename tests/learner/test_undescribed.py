"""The agent for undescribed environments, through its public interface."""

import dataclasses
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers

import motorlearn
from motorlearn.agents.planning.dynamics import KernelDynamics
from motorlearn.kernel import Kernel
from motorlearn.objective import Steps
from motorlearn.scripts.benchmarks.general import (
    car_reward,
    disguised_pendulum,
    disguised_reward,
    pendulum_reward,
)


class Slider(gym.Env):
    """x moves by a tenth of the action's effect, and the reward is −(x − 1)²."""

    def __init__(self, action_space=None, observation_space=None, effect=None, show=None):
        self.action_space = action_space or spaces.Box(-1, 1, (1,))
        self.observation_space = observation_space or spaces.Box(-np.inf, np.inf, (1,), float)
        self.effect, self.show = effect or np.sum, show or np.atleast_1d

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.uniform(-0.2, 0.2), 0
        return self.show(self.x), {}

    def step(self, action):
        assert action in self.action_space
        self.x, self.t = self.x + 0.1 * float(self.effect(action)), self.t + 1
        return self.show(self.x), -((self.x - 1) ** 2), False, self.t >= 30, {}


def final_position(agent, env):
    motorlearn.evaluate(agent, env, episodes=1)
    return env.unwrapped.x


def pendulum_return(agent, env):
    return motorlearn.evaluate(agent, env, episodes=1, seed=0).mean_return


@pytest.mark.parametrize("name", ["hyperbf", "lwr"])
def test_fifteen_steps_swing_the_pendulum_up(name):
    agent = motorlearn.make_agent(name, "Pendulum-v1", 0, pendulum_reward).learn(15)
    assert pendulum_return(agent, "Pendulum-v1") > -140


def test_the_order_of_entries_and_the_action_bounds_make_no_difference(tmp_path):
    def reward(obs, action, after):
        assert action.min() >= 2 and action.max() <= 10
        return disguised_reward(obs, action, after)

    agent = motorlearn.make_agent("hyperbf", disguised_pendulum(), 0, reward).learn(15)
    assert agent.space.pairs.tolist() == [[1, 2]]
    agent.save(tmp_path / "agent.npz")
    loaded = motorlearn.load_agent(tmp_path / "agent.npz", reward=reward)
    assert pendulum_return(loaded, disguised_pendulum()) > -140


@pytest.mark.parametrize("name", ["hyperbf", "lwr"])
def test_the_reward_is_learned_and_a_rescaled_one_too(name):
    env = wrappers.TransformReward(gym.make("Pendulum-v1"), lambda r: 1e4 + 1e3 * r)
    agents = (motorlearn.make_agent(name, env, seed).learn(100) for seed in range(3))
    assert min(pendulum_return(agent, "Pendulum-v1") for agent in agents) > -140


def test_a_wrapped_angle_is_found_and_its_changes_stay_small():
    def wrapped(obs):
        return np.array([np.arctan2(obs[1], obs[0]), obs[2]])

    def reward(obs, action, after):
        return -(obs[:, 0] ** 2 + 0.1 * obs[:, 1] ** 2)

    def make():
        space = spaces.Box(-np.inf, np.inf, (2,))
        return wrappers.TransformObservation(gym.make("Pendulum-v1"), wrapped, space)

    agent = motorlearn.make_agent("hyperbf", make(), 0, reward).learn(100)
    assert (agent.space.entries.tolist(), agent.space.wraps.tolist()) == ([0, 1], [True])
    starts = np.array([[3.1, 2.0], [3.1 + 200 * np.pi, 2.0]])
    after = agent.belief.dynamics.simulate(starts, np.zeros((2, 1, 1)))[:, 1]
    speed = 2 + 0.75 * np.sin(3.1)
    np.testing.assert_allclose(after - starts, [[0.05 * speed, speed - 2]] * 2, atol=1e-3)
    steps = Steps(starts, np.zeros((2, 1)), after, np.zeros(2, int), np.empty(0))
    np.testing.assert_allclose(*agent.objective.cost.values(steps))


def test_exploring_finds_a_goal_that_no_reward_points_to():
    agent = motorlearn.make_agent("hyperbf", "MountainCarContinuous-v0", 0, car_reward).learn(300)
    assert motorlearn.evaluate(agent, "MountainCarContinuous-v0", 1).mean_return > 90


def test_discrete_actions_avoid_a_failure_that_comes_slowly():
    agent = motorlearn.make_agent("hyperbf", "CartPole-v1", 0).learn(150)
    env = gym.make("CartPole-v1")
    assert motorlearn.evaluate(agent, env, 1).mean_return == 500
    assert abs(env.unwrapped.state[0]) < 0.5  # A cart that drifts reaches the edge, at 2.4.


@pytest.mark.parametrize("space", [spaces.Box(-1, 1, (1,)), spaces.Discrete(3, start=-1)], ids=str)
def test_a_costly_fall_on_one_side_does_not_keep_it_from_a_goal_on_the_other(space):
    class Cliff(Slider):
        """A gust blows its first trial over the edge."""

        gust = 0.25

        def step(self, action):
            self.x -= self.gust
            observation, reward, _, truncated, info = super().step(action)
            if falls := self.x < -0.8:
                self.gust = 0.0
            return observation, reward - 5000 * falls, falls, truncated, info

    agent = motorlearn.make_agent("hyperbf", env := Cliff(space), 0).learn(200)
    assert agent.rows.terminated.any()
    assert final_position(agent, env) == pytest.approx(1, abs=0.1)


def test_it_finds_an_arms_deadline_and_what_the_last_step_pays():
    agent = motorlearn.make_agent("hyperbf", "motorlearn/OneLinkArm-v0", 0, describe=False)
    assert agent.learn(400).space.deadline == 50
    assert motorlearn.evaluate(agent, "motorlearn/OneLinkArm-v0", 1).success_rate == 1


@pytest.mark.parametrize("name", ["hyperbf", "lwr"])
def test_what_it_knows_of_failing_survives_saving(name, tmp_path):
    agent = motorlearn.make_agent(name, "CartPole-v1", 0, horizon=20).learn(60)
    agent.save(tmp_path / "agent.npz")
    loaded, start = motorlearn.load_agent(tmp_path / "agent.npz"), np.array([0.5, 0.2, 0.0, 0.0])
    ours, theirs = (each.predict(start)[1][0].plan for each in (agent, loaded))
    assert agent.belief.termination is not None and ours.cost == theirs.cost > 0


def test_episodes_of_one_step_are_a_bandit():
    class Bandit(Slider):
        def step(self, action):
            return np.zeros(1), -((float(action[0]) - self.x - 0.3) ** 2), True, False, {}

    agent = motorlearn.make_agent("hyperbf", Bandit(), 0).learn(30)
    np.testing.assert_allclose(agent.predict(np.array([0.1]))[0], 0.4, atol=0.01)


@pytest.mark.parametrize(
    "options",
    [
        {"action_space": spaces.Discrete(3, start=5), "effect": lambda a: (0, 1, -1)[a - 5]},
        {"action_space": spaces.Box(-1, 1, (2, 1))},
        {"action_space": spaces.Box(np.float32([-1, 0]), np.float32([1, 0]))},
        {
            "observation_space": spaces.Dict(
                x=spaces.Box(-9, 9, (1,), float), k=spaces.Discrete(2)
            ),
            "show": lambda x: {"x": np.array([x]), "k": 1},
        },
    ],
    ids=["unordered choices", "a matrix of actions", "a fixed action", "a Dict"],
)
def test_other_spaces(options):
    agent = motorlearn.make_agent("hyperbf", Slider(**options), 0).learn(45)
    assert final_position(agent, Slider(**options)) == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observation_space": spaces.Box(0, 255, (84, 84, 3), np.uint8)}, "1 to 64 .* 21,168"),
        ({"observation_space": spaces.Box(-1, 1, (348,))}, "1 to 64 numbers"),
        ({"observation_space": spaces.Sequence(spaces.Discrete(2))}, "fixed size"),
        ({"action_space": spaces.Box(-1, 1, (21,))}, "1 to 20 action entries"),
        ({"action_space": spaces.Discrete(21)}, "1 to 20 discrete actions"),
        ({"action_space": spaces.Box(-np.inf, np.inf, (1,))}, "finite action bounds"),
        ({"action_space": spaces.MultiBinary(2)}, "Box of floats or a Discrete"),
    ],
)
def test_what_cannot_be_served_is_refused_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        motorlearn.make_agent("lwr", Slider(**options))


@pytest.mark.parametrize("option", ["horizon", "capacity"])
def test_absurd_sizes_are_refused(option):
    with pytest.raises(ValueError, match=f"{option} must be a whole number from"):
        motorlearn.make_agent("hyperbf", Slider(), **{option: 10**7})


def test_a_faulty_reward_is_named():
    with pytest.raises(ValueError, match="one number a row"):
        motorlearn.make_agent("hyperbf", "Pendulum-v1", reward=lambda o, a, n: -(o[0] ** 2))
    agent = motorlearn.make_agent("hyperbf", Slider(), reward=lambda o, a, n: np.log(o[:, 0] - 9))
    with pytest.raises(ValueError, match="not finite"):
        agent.learn(10)


def test_stored_transitions_replay_through_the_true_dynamics():
    env = gym.make("Pendulum-v1", max_episode_steps=7)
    rows = motorlearn.make_agent("hyperbf", env, 0).learn(30).rows
    assert len(rows.before) == 30 and not rows.terminated.any()
    for before, control, after, reward in zip(*rows[:4], strict=True):
        env.unwrapped.state = np.array([np.arctan2(before[1], before[0]), before[2]])
        seen, earned, *_ = env.unwrapped.step(2 * control)
        np.testing.assert_allclose([*seen, earned], [*after, reward], atol=1e-5)


def test_a_wrapper_that_changes_the_task_voids_the_description():
    env = wrappers.TransformReward(gym.make("motorlearn/OneLinkArm-v0"), lambda r: -r)
    assert motorlearn.make_agent("hyperbf", env).told.startswith("Nothing")


@pytest.mark.parametrize("change", [1e200, np.nan])
def test_a_model_that_diverges_still_gives_legal_actions(change):
    def diverge(_, point, value, jacobian):
        value[:], jacobian[:] = point[0] * change, change

    for space in (spaces.Box(2, 10, (1,)), spaces.Discrete(2)):
        agent = motorlearn.make_agent("hyperbf", Slider(space), 0, horizon=4).learn(8)
        dynamics = KernelDynamics(Kernel(diverge, np.empty(0)))
        agent._use_belief(dataclasses.replace(agent.belief, dynamics=dynamics))
        state = None
        for _ in range(6):
            action, state = agent.predict(np.array([0.5]), state)
            assert action in space


def test_predict_changes_nothing_and_memory_stays_bounded():
    def practise(probe):
        agent = motorlearn.make_agent("hyperbf", Slider(), 0, capacity=50, horizon=10).learn(20)
        if probe:
            agent.predict(np.array([0.3]), deterministic=False)
        return agent.learn(80).rows.before

    np.testing.assert_array_equal(practise(True), rows := practise(False))
    assert len(rows) < 60


def test_a_fresh_process_repeats_the_run_and_loads_the_same_agent(tmp_path):
    def practised(seed):
        return motorlearn.make_agent("hyperbf", gym.make("Pendulum-v1", g=7.0), seed).learn(20)

    agent = practised(0)
    agent.save(tmp_path / "agent.npz")
    code = """
import random, gymnasium as gym, numpy as np, motorlearn
random.seed(9); np.random.seed(9)
again = motorlearn.make_agent("hyperbf", gym.make("Pendulum-v1", g=7.0), 0).learn(20)
loaded = motorlearn.load_agent("agent.npz")
action = loaded.predict(np.array([1.0, 0.01, 0.0]))[0]
np.savez("out.npz", controls=again.rows.actions, action=action, g=loaded.env.unwrapped.g)
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    with np.load(tmp_path / "out.npz") as out:
        np.testing.assert_array_equal(out["controls"], agent.rows.actions)
        np.testing.assert_array_equal(out["action"], agent.predict(np.array([1.0, 0.01, 0.0]))[0])
        assert out["g"] == 7
    assert not np.array_equal(practised(1).rows.actions, agent.rows.actions)
