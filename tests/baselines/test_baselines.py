import random

import gymnasium as gym
import numpy as np
import pytest

import motorlearn
from motorlearn.envs.single import MotorEnv
from motorlearn.envs.vector import MotorVectorEnv

torch = pytest.importorskip("torch")
sb3 = pytest.importorskip("stable_baselines3")

ARM = "motorlearn/OneLinkArm-v0"
NAMES = ["sac", "td3", "ppo", "tqc", "crossq"]


def small(name, env, seed=0, **options):
    """An agent that updates within a few dozen steps."""
    early = {"learning_starts": 16, "train_freq": 8, "gradient_steps": 1, "n_steps": 1}
    if name == "ppo":
        early = {"rollout_steps": 32, "n_epochs": 1}
    sizes = {"net_arch": [8], "batch_size": 16, "n_envs": 4}
    return motorlearn.make_agent(name, env, seed=seed, **sizes | early | options)


def probe(agent):
    shape = agent.world.observation_space.shape
    return agent.predict(np.random.default_rng(0).normal(size=(5, *shape)))[0]


class Log(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.steps = []

    def reset(self, **options):
        self.last, info = self.env.reset(**options)
        return self.last, info

    def step(self, action):
        result = self.env.step(action)
        self.steps.append((self.last, action.copy(), *result[:4]))
        self.last = result[0]
        return result


class Target(gym.Env):
    """One step, in which the best action of those from 2 to 10 is 7."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Box(2, 10, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return np.ones(1, np.float32), -float((action[0] - 7) ** 2), True, False, {}


class Pick(Target):
    """One step, in which the best choice is 3."""

    def __init__(self, space):
        self.action_space = space

    def step(self, action):
        assert self.action_space.contains(action)
        return np.ones(1, np.float32), float(action == 3), True, False, {}


class Thrifty(gym.Env):
    """Counts to 3, always in the same array."""

    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, keyed):
        box, self.count = gym.spaces.Box(0, 3, (1,)), np.zeros(1, np.float32)
        self.observation_space = gym.spaces.Dict(count=box) if keyed else box
        self.seen = {"count": self.count} if keyed else self.count

    def reset(self, *, seed=None, options=None):
        self.count[:] = 0
        return self.seen, {}

    def step(self, action):
        self.count += 1
        return self.seen, 0.0, False, bool(self.count[0] == 3), {}


@pytest.mark.parametrize("keyed", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_an_array_that_is_used_again_still_gives_the_true_last_observation(name, keyed):
    agent, batches = small(name, Thrifty(keyed)), []
    observe = agent._learner.observe
    agent._learner.observe = lambda batch, steps: (batches.append(batch), observe(batch, steps))
    agent.learn(6)
    assert [batch.observations.item() for batch in batches] == [0, 1, 2] * 2
    assert [batch.next_observations.item() for batch in batches] == [1, 2, 3] * 2


@pytest.mark.parametrize("env", ["FrozenLake-v1", "Blackjack-v1", "CartPole-v1"])
@pytest.mark.parametrize("name", NAMES)
def test_every_baseline_takes_the_spaces_that_the_other_agents_take(name, env):
    agent = small(name, env).learn(33)
    observation = agent.env.reset(seed=0)[0]
    assert agent.predict(observation)[0] in agent.env.action_space


def test_sac_finds_the_best_of_discrete_choices():
    env = Pick(gym.spaces.Discrete(4, start=1))
    agent = small("sac", env, learning_rate=0.01, net_arch=[32], batch_size=32, train_freq=2)
    assert agent.learn(200).predict(np.ones(1))[0] == 3


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_a_wrapper_counts_the_steps_that_are_reported(name):
    env = Log(gym.make(ARM))
    agent = motorlearn.make_agent(name, env, seed=0)
    for piece, total in [(100, 100), (0, 100), (1, 101), (36, 137)]:
        assert agent.learn(piece).num_timesteps == len(env.steps) == total


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_steps_in_native_copies_are_counted_exactly(name, monkeypatch):
    counts = []
    for kind in (MotorEnv, MotorVectorEnv):

        def step(self, action, original=kind.step):
            counts.append(getattr(self, "num_envs", 1))
            return original(self, action)

        monkeypatch.setattr(kind, "step", step)
    agent = small(name, ARM, n_envs=16)
    for piece, total in [(100, 100), (1, 101), (36, 137)]:
        assert agent.learn(piece).num_timesteps == sum(counts) == total
    assert set(counts) == {1, 16}


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_pieces_learn_what_one_call_does(name):
    whole, pieces = small(name, Log(gym.make(ARM))), small(name, Log(gym.make(ARM)))
    untrained = probe(whole)
    whole.learn(70)
    for _ in range(70):
        pieces.learn(1).predict(np.zeros(6), deterministic=False)
    assert np.array_equal(probe(whole), probe(pieces))
    assert not np.array_equal(probe(whole), untrained)


@pytest.mark.parametrize("name", NAMES)
def test_a_run_and_the_global_generators_leave_each_other_alone(name):
    def seed_all(seed):
        torch.manual_seed(seed), np.random.seed(seed), random.seed(seed)  # noqa: NPY002

    def draw(_=None):
        return float(torch.rand(1)), np.random.rand(), random.random()  # noqa: NPY002

    seed_all(1)
    expected = draw()
    seed_all(1)
    first = probe(small(name, ARM).learn(64))
    assert draw() == expected
    assert torch.distributions.Distribution._validate_args
    seed_all(2)
    assert np.array_equal(probe(small(name, ARM).learn(64, callback=draw)), first)
    assert not np.array_equal(probe(small(name, ARM, seed=1).learn(64)), first)


@pytest.mark.parametrize("name", NAMES)
def test_a_loaded_agent_acts_and_learns_on_as_the_original_does(name, tmp_path):
    env = gym.make(ARM, masses=2.0)
    agent = small(name, env, **({} if name == "ppo" else {"buffer_size": 50})).learn(83)
    agent.save(tmp_path / "agent.npz")
    loaded = motorlearn.load_agent(tmp_path / "agent.npz")
    assert loaded.settings == agent.settings
    assert np.array_equal(probe(loaded), probe(agent))
    env.reset(seed=5)  # Now both begin a new episode.
    assert np.array_equal(probe(loaded.learn(60)), probe(agent.learn(60)))


def test_an_agent_loads_without_its_environment(tmp_path):
    agent = small("sac", Target()).learn(30)
    agent.save(tmp_path / "agent.npz")
    assert np.array_equal(probe(motorlearn.load_agent(tmp_path / "agent.npz")), probe(agent))


@pytest.mark.parametrize(("name", "steps"), [("sac", 250), ("ppo", 800)])
def test_it_finds_the_best_action_between_uneven_bounds(name, steps):
    options = {"train_freq": 1} if name == "sac" else {"n_epochs": 4}
    agent = small(name, Target(), learning_rate=0.01, net_arch=[32], batch_size=32, **options)
    assert agent.learn(steps).predict(np.ones(1))[0] == pytest.approx(7, abs=0.4)


def test_the_replay_buffer_holds_true_transitions_and_only_true_endings():
    for env, terminal in [(gym.make(ARM), True), (gym.make(ARM, max_episode_steps=7), False)]:
        agent = small("sac", log := Log(env), squash_rewards=False).learn(60)
        stored = agent.to_data()["replay"]
        assert stored["timeouts"].any() != terminal
        stored["dones"] = stored["dones"] * (1 - stored["timeouts"])
        names = ["observations", "actions", "next_observations", "rewards", "dones"]
        for name, column in zip(names, zip(*log.steps, strict=True), strict=False):
            np.testing.assert_allclose(stored[name][:, 0], column, rtol=1e-6)


def test_no_sum_of_rewards_spans_an_interruption():
    agent = small("sac", env := gym.make(ARM), n_envs=1, n_steps=3).learn(10)
    env.reset(seed=1)
    assert agent.learn(10).to_data()["replay"]["timeouts"].nonzero()[0].tolist() == [9]


def test_ppo_bootstraps_through_a_cut_but_not_through_an_ending():
    options = {"gamma": 0.9, "gae_lambda": 1.0, "rollout_steps": 1000, "squash_rewards": False}
    options |= {"normalize_rewards": False, "normalize_observations": False}
    for env in (gym.make(ARM), gym.make(ARM, max_episode_steps=7)):
        agent = small("ppo", log := Log(env), **options).learn(60)
        policy, expected = agent._learner.model.policy, []
        for *_, after, reward, terminated, truncated in reversed(log.steps):
            if terminated or truncated or not expected:
                value = policy.predict_values(torch.tensor(after[None], dtype=torch.float32))
                onward = 0.0 if terminated else value.item()
            expected.append(onward := reward + 0.9 * onward)
        np.testing.assert_allclose(agent.to_data()["rollout"]["returns"], expected[::-1], rtol=1e-4)


def test_stable_baselines_can_evaluate_it_and_ppo_takes_discrete_actions():
    from stable_baselines3.common.evaluation import evaluate_policy

    agent = small("ppo", "CartPole-v1").learn(70)
    env = sb3.common.monitor.Monitor(gym.make("CartPole-v1"))
    assert evaluate_policy(agent, env, n_eval_episodes=2)[0] >= 8


def test_a_callback_stops_it():
    assert small("sac", ARM).learn(99, lambda agent: agent.num_timesteps < 20).num_timesteps == 20


@pytest.mark.parametrize(
    ("name", "env", "options", "message"),
    [
        ("sac", ARM, {"gama": 0.9}, "Did you mean 'gamma'"),
        ("sac", ARM, {"n_epochs": 3}, "Unknown sac option 'n_epochs'"),
        ("sac", ARM, {"ent_coef": 0}, "above 0"),
        ("sac", ARM, {"n_steps": 2, "n_envs": 2}, "cannot both"),
        ("ppo", ARM, {"gamma": 2}, "gamma must be"),
        ("ppo", ARM, {"net_arch": 64}, "such as"),
        ("ppo", ARM, {"squash_rewards": "no"}, "True or False"),
        ("sac", Pick(gym.spaces.MultiBinary(2)), {}, "cannot act in the space MultiBinary"),
    ],
)
def test_bad_settings_are_refused(name, env, options, message):
    with pytest.raises(ValueError, match=message):
        motorlearn.make_agent(name, env, **options)


def test_bad_observations_are_refused():
    agent = small("ppo", ARM)
    with pytest.raises(ValueError, match="shape"):
        agent.predict(np.zeros(5))
    with pytest.raises(ValueError, match="not finite"):
        agent.predict(np.full(6, np.nan))


@pytest.mark.parametrize(("halving", "share"), [(0, 1), (64, 1 / 4), (8, 1 / 32)])
def test_ppos_learning_rate_falls_with_the_steps_of_all_calls(halving, share):
    options = {"rollout_steps": 64, "batch_size": 64, "n_epochs": 1, "halving_steps": halving}
    agent = motorlearn.make_agent("ppo", ARM, seed=0, learning_rate=0.004, **options)
    optimizer = agent.learn(64).learn(64)._learner.model.policy.optimizer
    assert optimizer.param_groups[0]["lr"] == pytest.approx(0.004 * share)
