"""What every agent promises, on each kind of task that it serves."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

import motorlearn
from motorlearn.agents.catalogue import AGENTS

ENVS = {
    "arm": "motorlearn/TwoLinkCircle-v0",
    "shot": "motorlearn/Basketball-v0",
    "cycle": "motorlearn/RacquetBounce-v0",
    "general": "Pendulum-v1",
    "any": "Pendulum-v1",
}


@pytest.fixture(params=[(name, kind) for name in AGENTS for kind in AGENTS[name].classes], ids=str)
def pairing(request):
    name, kind = request.param
    if AGENTS[name].baseline:
        pytest.importorskip("sb3_contrib")
    runs = AGENTS[name].classes[kind].startswith("running.")
    return name, "motorlearn/RunningMachineTorque-v0" if runs else ENVS[kind]


class Counting(gym.Wrapper):
    steps = 0

    def step(self, action):
        assert action in self.action_space
        self.steps += 1
        return self.env.step(action)


def test_learn_predict_save_and_load(pairing, tmp_path):
    name, env_id = pairing
    env = Counting(gym.make(env_id))
    agent = motorlearn.make_agent(name, env, seed=0)
    observation, _ = gym.make(env_id).reset(seed=0)
    assert agent.predict(observation)[0] in env.action_space  # even before any practice
    assert agent.learn(7).learn(0).learn(5).num_timesteps == env.steps == 12
    assert agent.told.endswith(".")

    action, _ = agent.predict(observation)
    assert action in env.action_space
    batch, _ = agent.predict(np.array([observation] * 2), episode_start=np.ones(2, bool))
    np.testing.assert_allclose(batch, [action, action], atol=1e-5)
    assert agent.predict(observation, deterministic=False)[0] in env.action_space

    agent.save(tmp_path / "agent.npz")
    loaded = motorlearn.load_agent(tmp_path / "agent.npz", env=gym.make(env_id))
    np.testing.assert_array_equal(loaded.predict(observation)[0], action)
    assert loaded.learn(3).num_timesteps == 15


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "hyperbff"}, "Did you mean 'hyperbf'"),
        ({"planer": "ilqr"}, "Did you mean 'planner'"),
        ({"feedback": "lqrr"}, "Did you mean 'lqr'"),
        ({"exploration": -1}, "exploration must be a finite number at least 0"),
        ({"seed": 0.5}, "seed must be a whole number"),
        ({"within_trials": "false"}, "within_trials must be True or False"),
        ({"describe": "no"}, "describe must be True or False"),
        ({"regressor": motorlearn.RBF}, "regressor must be an instance"),
        ({"name": "srv"}, "needs a task of the kind 'shot'"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        motorlearn.make_agent(**{"name": "hyperbf", "env": ENVS["arm"], **arguments})


def test_a_callback_can_stop_learning_and_bad_observations_are_refused():
    agent = motorlearn.make_agent("random", "Pendulum-v1", seed=0)
    assert agent.learn(100, callback=lambda a: a.num_timesteps < 9).num_timesteps == 9
    assert agent.learn(100, callback=lambda a: np.less(a.num_timesteps, 12)).num_timesteps == 12
    with pytest.raises(ValueError, match="callback must be a function"):
        agent.learn(1, callback=[print])
    for observation, message in (([1, 0], "shape"), ([1, 0, np.nan], "not finite")):
        with pytest.raises(ValueError, match=message):
            agent.predict(np.array(observation))


@pytest.mark.parametrize("name", ["SwingUp", "SwingUp-v0", "motorlearn/SwingUp-v0"])
def test_our_environments_have_the_same_short_names_as_on_the_command_line(name):
    agent = motorlearn.make_agent("random", name, seed=0)
    assert agent.env.spec.id == "motorlearn/SwingUp-v0"
    assert motorlearn.evaluate(agent, name, episodes=1).lengths.tolist() == [150]


def test_learning_an_arm_imports_none_of_the_slow_libraries():
    code = """
import sys, motorlearn
motorlearn.make_agent("hyperbf", "OneLinkArm", seed=0).learn(10)
print(*sys.modules.keys() & {"sklearn", "pandas", "torch", "matplotlib", "pygame"})
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
