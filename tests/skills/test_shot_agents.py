import gymnasium as gym
import numpy as np
import pytest

import motorlearn
from motorlearn.scripts.benchmarks.skills_problems import BASKETBALL, hit_chance
from motorlearn.task import ShotTask


class Target(gym.Env):
    """One action in [2, 10]², whose reward is ``pay(action, rng)``."""

    def __init__(self, pay, binary, high=10.0):
        self.pay, self.task, self.played = pay, ShotTask(binary), []
        self.action_space = gym.spaces.Box(2.0, high, (2,))
        self.observation_space = gym.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        self.played.append(action)
        return 0, float(self.pay(action, self.np_random)), True, False, {}


def bowl(action, rng):
    return 100 - ((action - [4, 8]) ** 2).sum() + 0.3 * rng.normal()


def basketball(name, seed, steps, settings=None, **options):
    env = gym.make(BASKETBALL, **options)
    return motorlearn.make_agent(name, env, seed, **settings or {}).learn(steps)


@pytest.mark.parametrize(
    ("options", "shots", "seeds"),
    [({}, 150, 5), ({"feedback": "distance"}, 30, 5), ({"distance": (3, 7)}, 300, 1)],
)
def test_basketball_is_learned(options, shots, seeds):
    """A random shot scores 0.03 of the time. The benchmark holds the medians of many seeds."""
    chances = [hit_chance(basketball("hyperbf", seed, shots, **options)) for seed in range(seeds)]
    assert np.median(chances) > 0.4


def test_a_first_hit_on_a_poor_stretch_of_the_ridge_does_not_hold_the_search():
    """These seeds first hit where no shot scores a tenth of the time. The best scores 0.53."""
    chances = [hit_chance(basketball("hyperbf", seed, 200, distance=6)) for seed in (6, 7, 8)]
    assert np.median(chances) > 0.35


def test_a_long_run_of_misses_does_not_stall_the_search():
    corner = Target(lambda action, rng: np.abs(action - [9.7, 2.3]).max() < 0.25, binary=True)
    agent = motorlearn.make_agent("hyperbf", corner, seed=0)
    agent.learn(1000, callback=lambda _: not corner.pay(corner.played[-1], None))
    assert 30 < agent.num_timesteps < 500
    assert corner.pay(agent.learn(40).predict(0)[0], None)


def test_the_higher_of_several_peaks_is_found():
    def chance(action):
        distances = ((action - [[3.5, 3.5], [8.5, 4], [4, 8.5], [8.5, 8.5]]) ** 2).sum(axis=1)
        return ([0.4, 0.4, 0.4, 0.95] * np.exp(-distances / 3)).max()

    env = Target(lambda action, rng: rng.random() < chance(action), binary=True)
    assert chance(motorlearn.make_agent("hyperbf", env, seed=0).learn(400).predict(0)[0]) > 0.7


@pytest.mark.parametrize(
    ("name", "steps"),
    [("hyperbf", 25), ("lwr", 60), ("automaton", 3000), ("srv", 600), ("annealing", 600)],
)
def test_any_reward_is_maximised_within_the_bounds(name, steps):
    env = Target(bowl, binary=False)
    agent = motorlearn.make_agent(name, env, seed=0).learn(steps)
    assert len(env.played) == agent.num_timesteps == steps
    assert all(action in env.action_space for action in env.played)
    assert np.linalg.norm(agent.predict(0)[0] - [4, 8]) < (2 if name == "automaton" else 1)


@pytest.mark.parametrize("name", ["hyperbf", "automaton", "srv", "annealing"])
def test_an_entry_with_equal_bounds_is_held_fixed(name):
    env = Target(bowl, binary=False, high=np.float32([10, 2]))
    agent = motorlearn.make_agent(name, env, seed=0).learn(25)
    assert {action[1] for action in [*env.played, agent.predict(0)[0]]} == {2}
    assert np.ptp(env.played) > 0


def test_whole_actions_are_rounded_and_not_cut_down():
    env = Target(lambda action, rng: -((action - [3.8, 7.8]) ** 2).sum(), binary=False)
    env.action_space = gym.spaces.Box(2, 10, (2,), np.int64)
    assert motorlearn.make_agent("hyperbf", env, seed=0).learn(30).predict(0)[0].tolist() == [4, 8]


def test_shots_are_kept_as_played_even_if_a_reward_is_not_finite():
    env = Target(lambda action, rng: action.sum() if len(env.played) < 9 else np.nan, binary=False)
    agent = motorlearn.make_agent("hyperbf", env, seed=0)
    with pytest.raises(ValueError, match="reward nan"):
        agent.learn(20)
    actions, _, rewards = agent.shots
    assert actions == pytest.approx(np.array(env.played[:8]))
    assert rewards == pytest.approx(actions.sum(axis=1))


def test_the_thesis_schedule_tries_every_sixth_action_at_random():
    env = Target(bowl, binary=False)
    motorlearn.make_agent("hyperbf", env, seed=0, exploration="thesis").learn(160)
    misses = np.linalg.norm(np.subtract(env.played, [4, 8]), axis=1)
    rounds = misses[100:].reshape(10, 6)
    assert misses[:100].mean() > 2 and rounds[:, 5].mean() > 2
    assert rounds[5:, :5].mean() < rounds[:5, :5].mean() < 0.6


def test_reward_penalty_plays_in_inverse_proportion_to_failure():
    env = Target(lambda action, rng: rng.random() < (0.8 if action.min() > 6 else 0.2), binary=True)
    motorlearn.make_agent("automaton", env, 0, bins=2, scheme="reward_penalty", rate=0.01).learn(
        4000
    )
    share = (np.min(env.played[1000:], axis=1) > 6).mean()
    assert share == pytest.approx(5 / (5 + 3 / 0.8), abs=0.05)
    inaction = motorlearn.make_agent("automaton", env, 0, bins=2, rate=0.02).learn(1000)
    assert inaction.probabilities[3] > 0.99


def test_the_stochastic_unit_follows_the_context():
    agent = basketball("srv", 0, 2000, distance=(3, 7), feedback="distance")
    near, far = agent.predict(np.array([[3.2, 0.6], [6.8, 0.6]]))[0]
    assert far[0] > near[0] + 0.1


@pytest.mark.parametrize(
    ("name", "settings", "options"),
    [
        ("hyperbf", {}, {"feedback": "distance", "distance": (3, 7)}),
        ("hyperbf", {"aim": False}, {"distance": 1.5}),
        ("lwr", {"objective": "reward"}, {"feedback": "distance"}),
        ("automaton", {"scheme": "reward_penalty"}, {"feedback": "distance"}),
        ("srv", {}, {"feedback": "distance", "distance": (3, 7)}),
        ("annealing", {}, {"feedback": "distance"}),
    ],
)
def test_runs_repeat_carry_on_and_survive_saving(name, settings, options, tmp_path):
    hoops = np.array([[3.0, 0.6], [5.0, 0.6], [3.0, 0.6]])
    whole = basketball(name, 0, 36, settings, **options)
    parts = basketball(name, 0, 20, settings, **options)
    parts.predict(hoops, deterministic=False)
    actions = parts.learn(16).predict(hoops)[0]
    assert np.array_equal(actions, whole.predict(hoops)[0])
    assert np.array_equal(actions[1], whole.predict(hoops[1])[0])

    whole.save(tmp_path / "agent.npz")
    loaded = motorlearn.load_agent(tmp_path / "agent.npz")
    assert loaded.settings == whole.settings
    assert np.array_equal(actions, loaded.predict(hoops)[0])
    whole._seeded = False  # A loaded agent seeds its new environment.
    assert np.array_equal(loaded.learn(8).predict(hoops)[0], whole.learn(8).predict(hoops)[0])


def test_another_seed_plays_other_shots():
    first, second = (basketball("hyperbf", seed, 3).shots[0] for seed in (0, 1))
    assert not np.allclose(first, second)


@pytest.mark.parametrize("name", ["hyperbf", "automaton", "srv", "annealing"])
def test_an_untrained_agent_acts_and_saves(name, tmp_path):
    agent = basketball(name, 0, 0)
    agent.save(tmp_path / "agent.npz")
    action = motorlearn.load_agent(tmp_path / "agent.npz").learn(2).predict([5.0, 0.6])[0]
    assert action in agent.env.action_space
    assert agent.predict(np.empty((0, 2)))[0].shape == (0, 2)
    with pytest.raises(ValueError, match="not finite"):
        agent.predict(np.array([[5.0, np.nan]]))


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="Did you mean 'thesis'"):
        basketball("hyperbf", 0, 0, {"exploration": "thesys"})
    with pytest.raises(ValueError, match="lower bins"):
        basketball("automaton", 0, 0, {"bins": 5000})
    with pytest.raises(ValueError, match="repeats must be"):
        basketball("annealing", 0, 0, {"repeats": 10**9})
    camera = Target(bowl, False)
    camera.observation_space = gym.spaces.Box(0, 1, (84, 84))
    with pytest.raises(ValueError, match="at most 32 numbers"):
        motorlearn.make_agent("hyperbf", camera)
    with pytest.raises(ValueError, match="a wrapper that changes it"):
        motorlearn.make_agent("srv", gym.wrappers.TransformReward(gym.make(BASKETBALL), abs))
    with pytest.raises(ValueError, match="bounded Box"):
        motorlearn.make_agent("srv", Target(bowl, False, high=np.inf))
    with pytest.raises(ValueError, match="rewards are 1 or 0"):
        motorlearn.make_agent("hyperbf", Target(bowl, binary=True)).learn(1)
