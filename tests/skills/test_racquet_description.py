import gymnasium as gym
import numpy as np
import pytest

import motorlearn


class Altered(gym.Wrapper):
    """A wrapper of no kind that Gymnasium names, with noise on what it senses and pays."""

    def __init__(self, noise, repeats=1, gain=1.0, units=1.0, pay=None, silent=False):
        super().__init__(gym.make("motorlearn/RacquetBounce-v0"))
        self.noise, self.repeats, self.gain, self.units = noise, repeats, gain, units
        self.pay, self.silent, self.rng = pay, silent, np.random.default_rng(0)

    def step(self, action):
        total = 0.0
        for _ in range(self.repeats):
            seen, reward, *endings, info = self.env.step(self.gain * action)
            total += self.pay(reward, action[0]) if self.pay else reward
            if any(endings):
                break
        seen = seen * self.units + self.rng.normal(0, self.noise, 4)
        total += self.rng.normal(0, 10 * self.noise)
        return seen, total, *endings, {} if self.silent else info


@pytest.mark.parametrize("noise", [0, 0.003])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"repeats": 2}, r"a step takes 0.\d+ of a cycle, not 0.05"),
        ({"repeats": 3}, r"a step takes 0.1\d+ of a cycle, not 0.05"),
        ({"gain": -1.0}, "the racquet does not move at the velocity"),
        ({"gain": 0.5}, "the racquet does not move at the velocity"),
        ({"units": [1, 1, 1, 3.28]}, "the ball's height does not change"),
        ({"pay": lambda reward, action: -reward}, "the reward is not for hitting"),
        ({"pay": lambda reward, action: reward - 0.1}, "the reward is not for hitting"),
        ({"pay": lambda reward, action: reward - action**2}, "the reward is not for hitting"),
        ({"silent": True}, "hit_phase"),
    ],
)
def test_a_description_that_the_steps_contradict_is_named(change, message, noise):
    with pytest.raises(ValueError, match=f"{message}.*describe=False"):
        motorlearn.make_agent("hyperbf", Altered(noise, **change), seed=0).learn(1000)


@pytest.mark.parametrize("noise", [0, 0.003, 0.03])
@pytest.mark.parametrize("pay", [None, lambda reward, action: 5 * reward + 1])
def test_noise_and_a_change_of_currency_contradict_nothing(noise, pay):
    agent = motorlearn.make_agent("hyperbf", Altered(noise, pay=pay), seed=0).learn(1000)
    assert agent.num_timesteps == 1000 and len(agent.hits.time) > 20


def test_a_ball_that_is_lost_at_every_hit_contradicts_nothing():
    env = gym.make("motorlearn/RacquetBounce-v0", restitution=0)
    assert motorlearn.make_agent("hyperbf", env, seed=0).learn(600).trials > 10
