"""A loop that the user owns, and one that does not wait for fits or searches."""

import gymnasium as gym
import numpy as np
import pytest

import motorlearn
from motorlearn.agents.learner.agent import Learner
from motorlearn.agents.learner.planning import Planning


def from_spaces(name, env, **options):
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    return motorlearn.make_agent(name, seed=0, **spaces, **options)


def trial(agent, env, rewards=True):
    seen, over = env.reset(seed=0)[0], False
    while not over:
        seen, reward, terminated, truncated, _ = env.step(agent.act(seen))
        agent.observe(seen, reward if rewards else None, terminated, truncated)
        over = terminated or truncated


def test_a_described_arm_needs_no_rewards(tmp_path):
    env = gym.make("motorlearn/TwoLinkArm-v0")
    agent = from_spaces("lagrangian", env, task=env.unwrapped.task)
    trial(agent, env, rewards=False)
    assert (agent.num_timesteps, agent.trials) == (50, 1)
    agent.save(tmp_path / "agent.npz")
    trial(agent := motorlearn.load_agent(tmp_path / "agent.npz"), env, rewards=False)
    assert motorlearn.evaluate(agent, env, 1).mean_return > -1.07
    assert agent.promises[-1].earned == pytest.approx(-1.066, abs=0.01)


def test_spaces_alone_are_enough(systems):
    env = systems.pendulum(lambda x, u, t: np.cos(x[0]))
    trial(agent := from_spaces("hyperbf", env, restarts=6), env)
    motorlearn.evaluate(agent, env, 1)
    assert np.cos(env.x[0]) > 0.99


def test_calls_out_of_order_are_named_and_lose_nothing():
    env = gym.make("Pendulum-v1")
    agent, seen = from_spaces("hyperbf", env), env.reset(seed=0)[0]
    with pytest.raises(ValueError, match="call act first"):
        agent.observe(seen, 0.0)
    after, reward, *_ = env.step(agent.act(seen))
    with pytest.raises(ValueError, match="no outcome yet"):
        agent.act(seen)
    with pytest.raises(ValueError, match="needs each step's reward"):
        agent.observe(after)
    agent.observe(after, reward)
    with pytest.raises(ValueError, match="To start a new episode"):
        agent.act(seen)
    agent.abandon_episode()
    agent.act(seen)
    assert (agent.trials, agent.rows.size) == (2, 1)
    with pytest.raises(ValueError, match="run the loop yourself"):
        agent.learn(1)


def test_an_agent_needs_an_environment_or_spaces_but_not_both():
    with pytest.raises(ValueError, match="needs env, or else Gymnasium spaces"):
        motorlearn.make_agent("hyperbf")
    with pytest.raises(ValueError, match="Give either env"):
        motorlearn.make_agent("hyperbf", "Pendulum-v1", action_space=gym.spaces.Discrete(2))


def test_in_real_time_the_loop_never_fits_or_searches_and_keeps_every_step(monkeypatch):
    env = gym.make("motorlearn/TwoLinkArm-v0", delay=0.01)
    agent = motorlearn.make_agent("lagrangian", env, 0, realtime=True)
    with monkeypatch.context() as patch:  # The worker is another process, which this leaves alone.
        for owner, name in ((Learner, "_refit"), (Planning, "search"), (Planning, "begin")):
            patch.setattr(owner, name, lambda *_, **__: pytest.fail("The loop would have waited."))
        for _ in range(4):
            agent.learn(50)
            assert agent.nominal and agent.belief.contested >= 20  # It has waited for the review.
    np.testing.assert_array_equal(agent.rows.step, np.tile(np.arange(50), 4))
    assert motorlearn.evaluate(agent, env, 1).success_rate == 1


@pytest.mark.parametrize("reading", [np.zeros(2), np.full(3, np.nan)])
def test_a_bad_reading_ends_the_episode_and_loses_nothing(reading, tmp_path):
    env = gym.make("Pendulum-v1")
    agent, seen = from_spaces("hyperbf", env), env.reset(seed=0)[0]
    agent.observe(*(outcome := env.step(agent.act(seen))))
    agent.act(outcome[0])
    with pytest.raises(ValueError, match=r"has the shape \(3,\), not \(2,\)|not finite"):
        agent.observe(reading, 0.0)
    agent.act(seen)
    agent.save(tmp_path / "agent.npz")
    assert motorlearn.load_agent(tmp_path / "agent.npz").rows.size == 1


def test_with_no_speeds_predict_insists_on_its_state():
    env = gym.make("motorlearn/OneLinkArm-v0", speed_sensor=None)
    agent, seen = motorlearn.make_agent("lagrangian", env, 0).learn(20), env.reset()[0]
    for _ in range(3):
        agent.predict(seen, episode_start=True)
    with pytest.raises(ValueError, match="needs the state that it last returned"):
        for _ in range(3):
            seen = env.step(agent.predict(seen)[0])[0]
    with pytest.raises(ValueError, match="needs the speeds"):
        motorlearn.make_agent("feedforward", env)
