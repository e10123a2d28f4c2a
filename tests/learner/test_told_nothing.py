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


def test_the_distance_from_an_unseen_hand_to_its_goal_is_learned(systems):
    def gap(x):
        turns = x[:2].cumsum()
        return np.hypot(0.5 * np.cos(turns).sum() - x[4], 0.5 * np.sin(turns).sum() - x[5])

    env = systems.System(
        lambda rng: [*rng.uniform(-2, 2, 2), 0, 0, *rng.uniform(-0.6, 0.6, 2)],
        lambda x, u: [*x[2:4], *(12 * u - 2 * x[2:4]), 0, 0],
        lambda x, t: x,
        lambda x, u, t: -gap(x) - 0.02 * u @ u,
        actions=2,
        steps=40,
    )
    agent = motorlearn.make_agent("hyperbf", env, 0, restarts=4).learn(320)
    for seed in range(2):
        motorlearn.evaluate(agent, env, 1, seed)
        assert gap(env.x) < 0.02


def slider(systems):
    return systems.System(
        lambda rng: [0], lambda x, u: 4 * u, lambda x, t: x, lambda *_: 0.0, steps=30
    )


def test_a_given_reward_s_far_jump_is_preferred_to_a_near_small_one(systems):
    def reward(obs, action, after):
        return 1.0 * (np.abs(after[:, 0] - 0.1) < 0.08) + 10.0 * (np.abs(after[:, 0] + 0.9) < 0.4)

    agent = motorlearn.make_agent("hyperbf", env := slider(systems), 0, reward).learn(60)
    score(agent, env)
    assert abs(env.x[0] + 0.9) < 0.4


def test_a_loose_bound_on_the_time_is_no_deadline(systems):
    env = slider(systems)
    env.show, env.observation_space = (
        lambda x, t: [*x, 0.05 * t],
        gym.spaces.Box(-9, 1000, (2,), float),
    )
    space = motorlearn.make_agent("hyperbf", env, 0).learn(20).space
    assert space.clock.entry == 1 and space.deadline is None


def test_an_observation_may_be_nothing_but_the_last_action():
    class Echo(gym.Env):
        observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

        def reset(self, *, seed=None, options=None):
            return np.zeros(1, np.float32), {}

        def step(self, action):
            return action, -(float(action[0] - 0.3) ** 2), False, False, {}

    agent = motorlearn.make_agent("hyperbf", Echo(), 0).learn(40)
    assert agent.predict(np.zeros(1))[0] == pytest.approx(0.3, abs=0.02)


def test_compute_reward_is_given_up_if_a_wrapper_pays_otherwise(systems):
    env = gym.wrappers.TransformReward(systems.GoalPuck(), lambda r: -r)
    assert motorlearn.make_agent("hyperbf", env, 0).learn(20).told.startswith("Nothing")


def test_hits_that_come_by_chance_in_a_task_of_one_step_are_learned():
    agent, env = motorlearn.make_agent("hyperbf", "Basketball", 1, describe=False), "Basketball"
    action = agent.learn(300).predict(np.array([5, 0.6]))[0]
    fixed = type("Fixed", (), {"predict": lambda *_, **__: (action, None)})()
    assert score(fixed, env, 500) > 0.25  # Random shots score 0.03.


def test_a_derived_entry_with_no_goal_does_not_make_every_step_a_new_start(systems):
    env = systems.pendulum(lambda x, u, t: np.cos(x[0]), noise=1e-4)
    env.show = lambda x, t: [x[1], np.sin(x[0]), np.cos(x[0]), 0.3 * np.sin(x[0]) - np.cos(x[0])]
    env.observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), float)
    agent = motorlearn.make_agent("hyperbf", env, 0, restarts=2).learn(100)
    observation, state = env.reset(seed=0)[0], None
    for _ in range(10):
        action, state = agent.predict(observation, state)
        observation = env.step(action)[0]
    assert agent.space.derived.tolist() == [3] and state[0].step == 10
