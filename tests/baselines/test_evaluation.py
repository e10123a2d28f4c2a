import gymnasium as gym
import numpy as np
import pytest

import motorlearn
from motorlearn.agents.stepwise import StepwiseAgent
from motorlearn.agents.world import World

RACQUET = "motorlearn/RacquetBounce-v0"


class Counting(StepwiseAgent):
    """Sweeps the racquet by its own count of steps, so that it needs its state."""

    told = "Nothing."
    _explore = _observe = None
    calls = 0

    def _act(self, observation, memory, rng):
        self.calls += 1
        step = memory or 0
        return [0.45 - 0.036 * (step % 20)], step + 1


class Still:
    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        assert observation.ndim == 1
        return np.zeros(1, np.float32), None


def test_episode_i_starts_from_seed_plus_i():
    env, expected = gym.make("Pendulum-v1", max_episode_steps=5), []
    for seed in (3, 4, 5):
        env.reset(seed=seed)
        expected.append(sum(env.step(np.zeros(1, np.float32))[1] for _ in range(5)))
    result = motorlearn.evaluate(Still(), env, episodes=3, seed=3)
    assert result.returns.tolist() == expected
    assert result.mean_return == pytest.approx(np.mean(expected))
    assert result.success_rate is None


def test_short_episodes_are_not_over_counted_side_by_side():
    env = gym.make(RACQUET, max_episode_steps=120)
    agent = Counting("counting", World.of(env), None, 0, env)
    together = motorlearn.evaluate(agent, env, episodes=30, seed=5)
    assert agent.calls == together.lengths.sum()
    apart = motorlearn.evaluate(agent, gym.Wrapper(env), episodes=30, seed=5)
    assert together.lengths.max() > 3 * together.lengths.min()
    assert 0 < together.success_rate < 1
    np.testing.assert_equal(vars(together), vars(apart))


def test_a_wrapper_and_a_policy_that_takes_no_batches_are_honoured():
    env = gym.make("motorlearn/OneLinkArm-v0", start_noise=0.1)
    plain = motorlearn.evaluate(Still(), env, episodes=8).returns
    agent = Counting("counting", World.of(env), None, 0, env)
    agent._act = lambda *_: ([0.0], None)
    doubled = gym.wrappers.TransformReward(env, lambda reward: 2 * reward)
    np.testing.assert_allclose(motorlearn.evaluate(agent, doubled, episodes=8).returns, 2 * plain)


def test_an_endless_episode_and_absurd_counts_are_refused():
    env = gym.make("Pendulum-v1", max_episode_steps=-1)
    with pytest.raises(ValueError, match="has not ended after 20 steps"):
        motorlearn.evaluate(Still(), env, max_steps=20)
    for episodes in (0, 10**9, 1.5):
        with pytest.raises(ValueError, match="episodes must be"):
            motorlearn.evaluate(Still(), env, episodes=episodes)
