"""Keeping within limits that are given, and within those that stops reveal."""

import gymnasium as gym
import numpy as np
import pytest

import motorlearn
from motorlearn.agents.learner.limits import Envelope, unlimited
from motorlearn.objective import Steps


def limits(size, **entries):
    """Such as ``e2=(-1, 1)``, for entry 2."""
    bounds = unlimited(size)
    for name, pair in entries.items():
        bounds[:, int(name[1:])] = pair
    return bounds


class Stopped(gym.Wrapper):
    """Ends an episode, with a penalty, where ``trips(observation)``."""

    def __init__(self, task, trips):
        super().__init__(gym.make(f"motorlearn/{task}-v0"))
        self.trips, self.stops = trips, 0

    def step(self, action):
        seen, reward, terminated, truncated, info = super().step(action)
        self.stops += (tripped := bool(self.trips(seen)))
        return seen, reward - 100 * tripped, terminated or tripped, truncated, info


@pytest.mark.parametrize("name", ["lagrangian", "hyperbf"])
def test_a_reach_keeps_to_a_speed_that_its_optimum_would_pass(name, tmp_path):
    """The smoothest reach peaks at 2.9 rad/s."""
    env = gym.make("motorlearn/OneLinkArm-v0")
    agent = motorlearn.make_agent(name, env, 0, limits=limits(6, e1=(-2.4, 2.4))).learn(150)
    assert np.abs(agent.rows.after[:, 1]).max() < 2.4
    assert np.abs(agent.rows.after[:8, 1]).max() < 0.3  # It starts gently.
    agent.save(tmp_path / "agent.npz")
    env = Stopped("OneLinkArm", lambda seen: abs(seen[1]) > 2.4)
    assert motorlearn.evaluate(motorlearn.load_agent(tmp_path / "agent.npz"), env, 1).success_rate


def test_with_no_description_a_wall_before_the_goal_is_respected(systems):
    env = systems.puck(lambda x, u, t: -np.sum((x[:2] - 1) ** 2))
    agent = motorlearn.make_agent(
        "hyperbf", env, 0, limits=limits(6, e0=(-np.inf, 0.4)), restarts=2
    )
    assert 0.36 < agent.learn(180).rows.after[:, 0].max() < 0.4


def test_a_limit_on_a_cosine_holds(systems):
    env = systems.pendulum(lambda x, u, t: np.cos(x[0]))
    agent = motorlearn.make_agent("hyperbf", env, 0, limits=limits(3, e2=(-2, 0)), restarts=2)
    assert -0.5 < agent.learn(200).rows.after[:, 2].max() < 0


def test_discrete_actions_keep_to_limits():
    agent = motorlearn.make_agent(
        "hyperbf", "MountainCar-v0", 0, limits=limits(2, e1=(-0.02, 0.02))
    )
    assert 0.012 < np.abs(agent.learn(120).rows.after[:, 1]).max() < 0.02


@pytest.mark.parametrize(
    ("task", "trips", "note"),
    [
        ("OneLinkArm", lambda seen: abs(seen[1]) > 2.6, "joint 1's speed"),
        ("TwoLinkArm", lambda seen: seen[1] > 1.6, "joint 2's angle"),
    ],
)
def test_a_stop_is_learned_on_a_described_task(task, trips, note):
    env = Stopped(task, trips)
    agent = motorlearn.make_agent("lagrangian", env, 0).learn(400)
    assert 1 <= env.stops <= 3 and note in str(agent.diagnose())
    assert motorlearn.evaluate(agent, env, 1).success_rate == 1


def test_the_bounds_of_a_described_arm_are_no_brake():
    env = gym.make("motorlearn/SwingUpBalance-v0")
    oracle = motorlearn.make_agent("oracle", env, 0, restarts=48).learn(1)
    assert np.abs(oracle.nominal.plan.states[:, 2:]).max() < 29
    model = motorlearn.make_agent("lagrangian", "OneLinkArm", 0).learn(30).belief.dynamics
    # The simulator would clip this step at 30 rad/s.
    assert model.simulate(np.array([np.pi / 2, 29.9, 0]), np.full((1, 1, 1), 30.0))[0, 1, 1] > 30.4


def test_practice_gets_gentler_if_no_model_works():
    """Its motor's sign is drawn afresh at every step."""
    rng = np.random.default_rng(0)

    class Fickle(gym.Wrapper):
        def step(self, action):
            return super().step(rng.choice([-1, 1]) * action)

    env = Fickle(gym.make("motorlearn/SwingUpBalance-v0"))
    agent = motorlearn.make_agent("hyperbf", env, 0, restarts=0, horizon=30).learn(200)
    assert np.abs(agent.rows.actions[100:]).mean() < 0.3
    assert np.abs(agent.rows.after[:, 4:]).max() < 20


def test_the_cost_of_limits_has_the_right_slopes():
    space = motorlearn.make_agent("hyperbf", "SwingUpBalance").space
    on_states, on_seen = limits(4, e3=(-1, 1)), limits(6, e1=(-2, -0.2))
    cost = Envelope.of(space, on_states, on_seen, np.array([0, -1.0, 1, 0, 0, 0]))
    after = np.array([0.4, 0.1, 0.5, -3.0]) + 1e-6 * np.eye(5, 4)
    steps = Steps(after, np.zeros((5, 1)), after, np.zeros(5, int), np.empty(0))
    values = cost.values(steps)
    assert values[-1] == pytest.approx(2**2 + ((np.sin(0.4) + 0.2) / 0.9) ** 2)
    np.testing.assert_allclose(
        cost.expand(steps)[0][-1, -4:], (values[:4] - values[4]) / 1e-6, atol=1e-4
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (15, r"must be \(low, high\)"),
        (([0, 0], [1, 1]), "all 6 observation entries, not 2 and 2"),
        (limits(6, e2=(1, -1)), "entry 2 has 1.0 and -1.0"),
        (limits(6, e2=(np.nan, 1)), "entry 2 has nan"),
        (limits(6, e0=(1, 2)), "starts outside the limits: observation entry 0 is 0"),
    ],
)
def test_bad_limits_are_named(given, message):
    with pytest.raises(ValueError, match=message):
        motorlearn.make_agent("hyperbf", "OneLinkArm", limits=given).learn(1)


def test_a_new_start_is_no_reason_for_violence(systems):
    env = systems.puck(lambda x, u, t: -np.sum(x[:2] ** 2), steps=20)
    agent = motorlearn.make_agent("hyperbf", env, 0, limits=limits(6, e0=(-2, 2)), restarts=2)
    agent.learn(20)
    env.start = lambda rng: [1.5, 0, 0, 0, 0, 0]
    assert np.abs(agent.learn(5).rows.actions[20:]).max() < 0.8


def test_trust_is_earned_again_under_new_limits(tmp_path):
    motorlearn.make_agent("lagrangian", "OneLinkArm", 0).learn(50).save(tmp_path / "agent.npz")
    lighter = gym.make("motorlearn/OneLinkArm-v0", masses=0.3)
    agent = motorlearn.load_agent(tmp_path / "agent.npz", lighter, limits=limits(6, e1=(-2, 2)))
    assert np.abs(agent.learn(50).rows.after[50:, 1]).max() < 2
