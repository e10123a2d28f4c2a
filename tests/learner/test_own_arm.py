"""The arm agents on a user's own environment, and at odd moments."""

import dataclasses

import gymnasium as gym
import numpy as np
import pytest
from scipy import linalg

import motorlearn
from motorlearn.kernel import Kernel
from motorlearn.objective import Steps, step_costs


class Flaps(gym.Env):
    """Uncoupled links that turn from 2.6 rad to a goal beyond π, with actions from 2 to 10."""

    def __init__(self, joints=2, goal=3.6, wrap=False, bound=np.inf, bonus=0.0, **task):
        def objective(steps):
            angles, speeds = np.split(steps.next_state, 2, axis=1)
            return np.hstack([2 * np.sin((angles - goal) / 2), 0.05 * speeds, 0.01 * steps.control])

        self.joints, self.wrap, self.bonus, self.objective = joints, wrap, bonus, objective
        self.observation_space = gym.spaces.Box(-bound, bound, (2 * joints + 1,))
        self.action_space = gym.spaces.Box(2, 10, (joints,))
        entries = ("angle",) * joints + ("speed",) * joints + ("clock",)
        described = motorlearn.ArmTask(objective, 0.03, 30, entries, (8.0,) * joints)
        self.task = dataclasses.replace(described, **task)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps = np.repeat([2.6, 0.0], self.joints), 0
        return self.observe(), {}

    def observe(self):
        angles, speeds = np.split(self.state, 2)
        angles = (angles + np.pi) % (2 * np.pi) - np.pi if self.wrap else angles
        return np.float32([*angles, *speeds, self.steps / 30])

    def moved(self, x, torque):
        n = self.joints
        slopes = [np.zeros(2 * n)]
        for ahead in (0, 0.015, 0.015, 0.03):
            point = x + ahead * slopes[-1]
            slopes.append(np.append(point[n:], (torque - 3 * np.cos(point[:n])) / 0.2))
        return x + 0.005 * np.dot([1, 2, 2, 1], slopes[1:])

    def true_dynamics(self):
        def step(_, point, value, jacobian):
            value[:] = self.moved(point[: len(value)], point[len(value) :])

        return Kernel(step, np.empty(0), differentiable=False)

    def step(self, action):
        assert action in self.action_space
        torque, x = 2 * (action.astype(float) - 6), self.state
        self.state = self.moved(x, torque)
        row = Steps(x[None], torque[None], self.state[None], np.array([self.steps]), np.empty(0))
        self.steps += 1
        reward = self.bonus - step_costs(self.objective, row)[0]
        return self.observe(), reward, self.steps == 30, False, {}


every_agent = pytest.mark.parametrize(
    "name", ["hyperbf", "lagrangian", "lwr", "oracle", "feedforward"]
)


def train(env, steps=30, name="lagrangian", **options):
    options = options if name == "feedforward" else {"restarts": 2, **options}
    return motorlearn.make_agent(name, env, seed=0, **options).learn(steps)


def score(agent, env):
    return motorlearn.evaluate(agent, env, episodes=1).mean_return


@pytest.mark.parametrize("feedback", ["replan", "lqr"])
def test_angles_that_wrap_earn_the_same_as_ones_that_do_not(feedback, tmp_path):
    agent = train(Flaps(wrap=True), feedback=feedback)
    states, _, after = agent.transitions
    assert np.abs(after - states)[:, :2].max() < 0.5
    agent.save(tmp_path / "agent.npz")
    loaded = motorlearn.load_agent(tmp_path / "agent.npz", env=Flaps(wrap=True))
    plain = score(train(Flaps(), feedback=feedback), Flaps())
    assert score(loaded, Flaps(wrap=True)) == pytest.approx(plain, rel=1e-3)


@every_agent
def test_wrapped_angles_and_actions_from_2_to_10_in_practice_and_after_loading(name, tmp_path):
    options = {"stiffness": 0.5, "damping": 0.1} if name == "feedforward" else {"feedback": "lqr"}
    agent = train(Flaps(1, wrap=True), 60, name, **options)
    agent.save(tmp_path / "agent.npz")
    loaded = motorlearn.load_agent(tmp_path / "agent.npz", env=Flaps(1, wrap=True))
    earned = score(loaded, loaded.env)
    assert earned == score(agent, loaded.env)
    assert earned == pytest.approx(score(train(Flaps(1), 60, name, **options), Flaps(1)), rel=0.02)
    assert loaded.env.state[0] > np.pi
    if name != "feedforward":  # It has no plan, and its reference jumps to the goal.
        assert loaded.env.state[0] == pytest.approx(3.6, abs=0.2)
        assert np.abs(loaded.nominal.plan.controls).max() <= 8


@every_agent
@pytest.mark.parametrize("scales", [(0.5, 1, 1), (1, 0.5, 1), (1, 1, 0.5)])
def test_a_wrapper_that_rescales_is_named(name, scales):
    class Scaled(gym.Wrapper):
        def step(self, action):
            observation, reward, *rest = self.env.step(6 + scales[0] * (action - 6))
            return observation * np.float32([1, scales[1], 1]), scales[2] * reward, *rest

    options = {} if name == "feedforward" else {"feedback": "lqr"}
    with pytest.raises(ValueError, match="a wrapper has changed"):
        train(Scaled(Flaps(1)), 30, name, **options)


@pytest.mark.parametrize("name", ["hyperbf", "feedforward"])
def test_a_regressor_that_diverges_leaves_actions_within_bounds(name):
    class Diverging(motorlearn.LocalRegression):
        kernel = None

        def predict(self, X):
            return np.nan * super().predict(X)

    options = {} if name == "feedforward" else {"within_trials": False, "restarts": 0}
    agent = train(Flaps(1), 35, name, regressor=Diverging(), **options)
    assert np.isfinite(score(agent, Flaps(1)))  # Flaps checks every action.


def test_a_search_that_would_not_fit_in_memory_is_refused():
    with pytest.raises(ValueError, match="restarts × the horizon must be at most"):
        train(Flaps(horizon=100_000), restarts=10_000)


def test_a_saved_agent_refuses_another_objective_but_lends_it_experience(tmp_path):
    path, env = tmp_path / "agent.npz", Flaps(goal=2.0)
    train(Flaps()).save(path)
    with pytest.raises(ValueError, match="different task: its objective charged"):
        motorlearn.load_agent(path, env=env)
    assert score(train(env, 0, model=path), env) == pytest.approx(score(train(env), env), rel=1e-2)


def test_a_model_must_hold_an_arm_s_steps(tmp_path):
    motorlearn.make_agent("random", Flaps()).save(tmp_path / "random.npz")
    for model in (tmp_path / "random.npz", motorlearn.make_agent("hyperbf", "Pendulum-v1")):
        with pytest.raises(
            ValueError, match="model must be a hyperbf, lwr, lagrangian or off-policy"
        ):
            train(Flaps(), model=model)
    (tmp_path / "half.npz").write_bytes((tmp_path / "random.npz").read_bytes()[:500])
    with pytest.raises(ValueError, match="damaged, incomplete"):
        train(Flaps(), model=tmp_path / "half.npz")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"bonus": 1.0}, "Step 1 paid .* where the task's description gives"),
        ({"objective": lambda steps: np.nan * steps.state}, "description gives nan"),
        ({"objective": lambda steps: steps.state[:, 0]}, "one row of residuals a step"),
        ({"objective": "reach"}, "objective must be a function"),
        ({"bound": 3.0}, "outside the bounds of observation_space"),
        ({"torque_limits": 8.0}, "torque_limits must be a tuple"),
        ({"driven": (0, 0, 1)}, "driven must name one of the 2 joints"),
        ({"torque_rate": -0.1}, "torque_rate must be a finite number above 0"),
    ],
)
def test_a_wrong_description_is_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        train(Flaps(**mistake))


def test_whole_numbers_may_be_floats():
    agent = train(Flaps(horizon=3e1), 60, capacity=5e1, restarts=2.0)
    assert len(agent.experience) == 50
    assert isinstance(agent.settings.restarts, int)


@pytest.mark.parametrize("fits", [1, 8, 14])
def test_ctrl_c_in_a_fit_loses_nothing(fits, monkeypatch, tmp_path):
    real, calls = linalg.cholesky, []

    def interrupted(*arguments, **options):
        calls.append(None)
        if len(calls) == fits:
            raise KeyboardInterrupt
        return real(*arguments, **options)

    monkeypatch.setattr(linalg, "cholesky", interrupted)
    env_id = "motorlearn/TwoLinkArm-v0"
    agent = motorlearn.make_agent("hyperbf", env_id, seed=0)
    with pytest.raises(KeyboardInterrupt):
        agent.learn(100)
    agent.save(tmp_path / "agent.npz")
    for each in (agent, motorlearn.load_agent(tmp_path / "agent.npz", env=env_id)):
        assert len(each.experience) == each.num_timesteps
        assert score(each.learn(100), env_id) == pytest.approx(-1.06420, rel=0.05)


def test_no_transition_spans_a_callback_that_uses_the_environment():
    env = Flaps()
    agent = motorlearn.make_agent("lagrangian", env, seed=0, restarts=2)
    for _ in range(2):
        agent.learn(20, callback=lambda a: a.num_timesteps % 10 or env.reset())
    assert (agent.num_timesteps, agent.trials) == (40, 4)
    states, _, after = agent.transitions
    moved = 0.03 * (states + after)[:, 2:] / 2
    np.testing.assert_allclose((after - states)[:, :2], moved, atol=1e-3)
