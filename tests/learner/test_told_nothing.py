"""The learner on whole tasks of each kind, with the reward learned."""

import gymnasium as gym
import numpy as np
import pytest

import motorlearn
from motorlearn.agents.planning.catalogue import FEEDBACK_LAWS, PLANNERS
from motorlearn.scripts.benchmarks.general import pendulum_reward


def score(agent, env, episodes=1):
    return motorlearn.evaluate(agent, env, episodes).mean_return


def distance(x):
    return np.hypot(*(x[:2] - x[4:]))


@pytest.mark.parametrize(
    ("task", "steps", "trials"),
    [("TwoLinkArm", 50, 20), ("TwoLinkCircle", 50, 10), ("SwingUpBalance", 250, 4)],
)
def test_our_arms_are_learned_with_no_description(task, steps, trials):
    agent = motorlearn.make_agent("hyperbf", task, 0, describe=False)
    assert any(motorlearn.evaluate(agent.learn(steps), task, 1).success_rate for _ in range(trials))


@pytest.mark.parametrize(
    "pay",
    [
        lambda x, u, t: float(np.cos(x[0]) > 0.98) - 0.01 * u @ u,
        lambda x, u, t: np.exp(-16 * (1 - np.cos(x[0]))),
    ],
    ids=["sparse", "tiny"],
)
def test_a_weak_pendulum_swings_up_for_a_reward_that_it_cannot_feel_below(systems, pay):
    agent = motorlearn.make_agent("hyperbf", env := systems.pendulum(pay), 0).learn(400)
    assert score(agent, env) > 30 and np.cos(env.x[0]) > 0.98


def test_a_cart_swings_its_pole_up_between_rails(systems):
    agent = motorlearn.make_agent("hyperbf", env := systems.cart_pole(rail=1.0), 0).learn(400)
    assert score(agent, env) > 120 and np.cos(env.x[1]) > 0.99


@pytest.mark.parametrize(
    ("pay", "trials"),
    [(lambda x, u, t: -distance(x), 3), (lambda x, u, t: float(distance(x) < 0.25), 10)],
    ids=["dense", "sparse"],
)
def test_a_reward_that_depends_on_a_goal_holds_for_new_goals(systems, pay, trials):
    agent = motorlearn.make_agent("hyperbf", env := systems.puck(pay), 0).learn(60 * trials)
    for seed in range(3):
        motorlearn.evaluate(agent, env, 1, seed)
        assert distance(env.x) < 0.25


def test_a_goal_environment_lends_its_reward_and_the_agent_says_so(systems, tmp_path):
    agent = motorlearn.make_agent("hyperbf", env := systems.GoalPuck(), 0).learn(60)
    assert agent.told == "The environment's compute_reward."
    assert (earned := score(agent, env, 2)) > -25
    agent.save(tmp_path / "agent.npz")
    assert score(motorlearn.load_agent(tmp_path / "agent.npz", env), env, 2) == earned
    with pytest.raises(ValueError, match="compute_reward: pass env="):
        motorlearn.load_agent(tmp_path / "agent.npz")


def test_lagrangian_finds_a_slider_and_a_hinge_unaided(systems):
    agent = motorlearn.make_agent("lagrangian", env := systems.cart_pole(), 0).learn(200)
    assert agent.told == "That the system is a chain of rigid links."
    assert (agent.space.angles, agent.space.joints) == (1, 2)
    assert type(agent.belief.motion.model.regressor).__name__ == "RigidBody"
    assert score(agent, env) > 120


def test_lagrangian_is_a_rigid_body_or_a_refusal(systems):
    with pytest.raises(ValueError, match="takes no regressor"):
        motorlearn.make_agent("lagrangian", "OneLinkArm", regressor="rbf")
    with pytest.raises(ValueError, match=r"found 0, and entries \[2, 0, 1\] that are neither"):
        motorlearn.make_agent("lagrangian", systems.unicycle(), 0, restarts=0).learn(300)


@pytest.mark.parametrize(
    "options",
    [
        *({"planner": name} for name in PLANNERS),
        *({"feedback": name} for name in FEEDBACK_LAWS),
        *({"regressor": name} for name in ("hyperbf", "rbf", "lwr")),
    ],
    ids=str,
)
def test_any_planner_law_and_regressor_serve_an_undescribed_task(systems, options):
    env = systems.System(
        lambda rng: [0, 0],
        lambda x, u: [x[1], 6 * u[0] - x[1]],
        lambda x, t: x,
        lambda x, u, t: -((x[0] - 0.5) ** 2) - 0.001 * u @ u,
        steps=20,
    )
    agent = motorlearn.make_agent("hyperbf", env, 0, restarts=2, within_trials=False, **options)
    assert score(agent.learn(60), env) > -1.5 and abs(env.x[0] - 0.5) < 0.1  # Idling earns −5.


def test_a_planner_that_needs_derivatives_proposes_discrete_plans():
    agent = motorlearn.make_agent("hyperbf", "CartPole-v1", 0, planner="ilqr").learn(100)
    assert score(agent, gym.make("CartPole-v1", max_episode_steps=100)) == 100


def test_one_absurd_reading_does_no_harm():
    class Glitch(gym.ObservationWrapper):
        count = 0

        def observation(self, observation):
            self.count += 1
            return (
                observation * np.float32([1, 1, 0]) + [0, 0, 9999]
                if self.count == 12
                else observation
            )

    agent = motorlearn.make_agent("hyperbf", Glitch(gym.make("Pendulum-v1")), 0).learn(100)
    assert len(agent.belief.motion.aside["glitch"]) == 2
    assert score(agent, "Pendulum-v1") > -130


def test_a_reward_that_mixes_its_rows_is_refused():
    def mixed(obs, action, after):
        return pendulum_reward(obs, action, after) - np.linalg.norm(action)

    with pytest.raises(ValueError, match="one row depends on the other rows"):
        motorlearn.make_agent("hyperbf", "Pendulum-v1", 0, mixed).learn(10)


@pytest.mark.parametrize("noise", [1e-4, 2e-3])
def test_a_description_is_checked_whatever_the_noise(noise):
    class Shaped(gym.Wrapper):
        def step(self, action):
            observation, reward, *rest = self.env.step(action)
            return observation, reward - 5 * observation[0] ** 2, *rest

    for task in ("OneLinkArm", "TwoLinkCircle"):
        env = gym.make(f"motorlearn/{task}-v0", sensor_noise=noise)
        assert motorlearn.make_agent("hyperbf", gym.Wrapper(env), 0).learn(150).trials == 3
        with pytest.raises(ValueError, match="a wrapper has changed the rewards"):
            motorlearn.make_agent("hyperbf", Shaped(env), 0).learn(150)
