"""Learning through late motors and real sensors, and on a machine that changes."""

import gymnasium as gym
import numpy as np
import pytest

import motorlearn

HARDWARE = {"delay": 0.015, "motor_lag": 0.01, "dry_friction": 0.1, "encoder_step": 0.0004}
HARDWARE |= {"speed_sensor": "differenced"}


def make(task, **options):
    return gym.make(f"motorlearn/{task}-v0", **options)


def outcome(agent, env):
    return motorlearn.evaluate(agent, env, episodes=1)


@pytest.mark.parametrize(
    ("name", "sensor", "trials"), [("lagrangian", "differenced", 2), ("hyperbf", "none", 3)]
)
def test_a_reach_is_learned_diagnosed_and_saved(name, sensor, trials, tmp_path):
    env = make("TwoLinkArm", **HARDWARE | {"speed_sensor": sensor})
    agent = motorlearn.make_agent(name, env, 0).learn(50 * trials)
    assert (result := outcome(agent, env)).success_rate == 1
    found = agent.diagnose()
    assert found.delay + found.lag == pytest.approx(0.025, abs=0.003)
    assert found.speed_sensor == sensor and "The motors have a delay of 0.01" in str(found)
    # Rounding to multiples of s is noise of s/√12.
    assert found.sensor_noise[0] == pytest.approx(0.0004 / 12**0.5, rel=0.4)
    agent.save(tmp_path / "agent.npz")
    assert outcome(motorlearn.load_agent(tmp_path / "agent.npz"), env).returns == result.returns


def test_the_estimated_speeds_beat_the_sensors():
    env = make("OneLinkArm", **HARDWARE)
    agent, (seen, _), state = (
        motorlearn.make_agent("lagrangian", env, 0).learn(50),
        env.reset(),
        None,
    )
    errors = []
    for _ in range(50):
        action, state = agent.predict(seen, state)
        errors.append(np.array([state[0].estimate.state[1], seen[1]]) - env.unwrapped.state[1])
        seen = env.step(action)[0]
    ours, sensors = np.std(errors, axis=0)
    assert ours < sensors / 5


def test_a_filter_whose_covariance_has_blown_up_starts_afresh():
    env = make("TwoLinkArm", **HARDWARE)
    estimator = motorlearn.make_agent("lagrangian", env, 0).learn(20).belief.estimator
    start = estimator.start(seen := env.reset()[0])
    for size in np.geomspace(1e20, 1e300, 30):
        after = estimator.update(
            start._replace(covariance=np.full((4, 4), size)), np.zeros(2), seen
        )
        np.testing.assert_allclose(after.state[:2], seen[:2], atol=0.05)


def test_the_balance_is_learned_within_a_speed_limit():
    env, high = make("SwingUpBalance", **HARDWARE), np.array([np.inf] * 4 + [15, 15])
    agent = motorlearn.make_agent("lagrangian", env, 0, limits=(-high, high), restarts=12)
    assert np.abs(agent.learn(250).rows.after[:, 4:]).max() < 15
    assert outcome(agent, env).success_rate == 1


def test_the_oracle_finds_the_hardware_in_one_trial():
    env = make("TwoLinkArm", **HARDWARE | {"speed_sensor": "none"})
    oracle = motorlearn.make_agent("oracle", env, 0).learn(50)
    assert oracle.space.hardware.actuator.total == pytest.approx(0.025, abs=0.003)
    assert outcome(oracle, env).mean_return > -1.25


class Late(gym.Wrapper):
    """Actions arrive two steps late."""

    def reset(self, **options):
        self.queue = [0 * self.action_space.low] * 2
        return super().reset(**options)

    def step(self, action):
        self.queue.append(action)
        return super().step(self.queue.pop(0))


def test_with_no_description_a_delay_is_found(systems):
    env = Late(systems.pendulum(lambda x, u, t: np.cos(x[0])))
    agent = motorlearn.make_agent("hyperbf", env, 0, restarts=6).learn(100)
    assert agent.diagnose().delay == pytest.approx(2 * 0.05, abs=0.003)
    outcome(agent, env)
    assert np.cos(env.unwrapped.x[0]) > 0.99


def test_with_no_description_missing_speeds_are_found(systems):
    env = systems.puck(lambda x, u, t: -np.sum((x[:2] - 0.5) ** 2), show=lambda x, t: x[:2])
    agent = motorlearn.make_agent("hyperbf", env, 0, restarts=2).learn(120)
    assert agent.diagnose().speed_sensor == "none"
    outcome(agent, env)
    np.testing.assert_allclose(env.x[:4], [0.5, 0.5, 0, 0], atol=0.03)


def test_a_full_store_keeps_unbroken_runs():
    env = make("OneLinkArm", **HARDWARE)
    agent = motorlearn.make_agent("lagrangian", env, 0, capacity=100).learn(250)
    assert 75 <= agent.rows.size <= 100 and np.sum(~agent.rows.follows) <= 6
    assert outcome(agent, env).success_rate == 1


@pytest.mark.parametrize("name", ["lagrangian", "hyperbf"])
def test_old_steps_are_let_go_after_a_new_payload(name, tmp_path):
    agent = motorlearn.make_agent(name, make("TwoLinkArm"), 0).learn(150)
    assert agent.diagnose().set_aside["before a change"] == 0
    agent.save(tmp_path / "agent.npz")
    heavier = make("TwoLinkArm", masses=(1, 1.5))
    motorlearn.load_agent(tmp_path / "agent.npz", heavier).learn(50).save(tmp_path / "agent.npz")
    agent = motorlearn.load_agent(tmp_path / "agent.npz").learn(50)
    best = outcome(motorlearn.make_agent("oracle", heavier, 0), heavier).mean_return
    assert outcome(agent, heavier).mean_return == pytest.approx(best, rel=0.05)
    assert agent.diagnose().set_aside["before a change"] == 150 and agent.rows.size == 250


def test_a_push_is_no_change(systems):
    env = systems.puck(lambda x, u, t: -np.sum((x[:2] - x[4:]) ** 2))
    agent = motorlearn.make_agent("hyperbf", env, 0, restarts=2).learn(140)
    usual, env.rates = env.rates, lambda x, u: np.add(usual(x, u), [0, 0, 5, 0, 0, 0])
    agent.learn(3)
    env.rates = usual
    assert agent.learn(97).fitter.since is None
