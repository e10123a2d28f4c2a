"""The feedforward agent on the circle."""

import gymnasium as gym
import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge

import motorlearn
from motorlearn.agents.planning.dynamics import KernelDynamics

CIRCLE = "motorlearn/TwoLinkCircle-v0"


def play(agent, env, keep_state=True):
    (observation, _), state, actions, total, done = env.reset(seed=0), None, [], 0.0, False
    while not done:
        action, state = agent.predict(observation, state if keep_state else None)
        observation, reward, done, _, info = env.step(action)
        actions.append(action)
        total += reward
    return np.array(actions), total, info["is_success"]


@pytest.fixture(scope="module")
def trained():
    return motorlearn.make_agent("feedforward", CIRCLE, seed=0).learn(200)


def test_four_movements_come_within_five_percent_of_the_best_return(trained):
    _, total, success = play(trained, gym.make(CIRCLE))
    assert success and total > 1.05 * -0.024660
    assert len(trained.torque_errors) == 4
    assert trained.torque_errors[-1] < trained.torque_errors[0] / 100


def test_the_reference_is_the_circle_by_inverse_kinematics(trained):
    turn = 2 * np.pi * np.arange(51) * 0.02
    x, y = 1.2 + 0.3 * np.cos(turn), 0.3 * np.sin(turn)
    elbow = np.arccos((x**2 + y**2 - 2) / 2)
    expected = np.column_stack([np.arctan2(y, x) - elbow / 2, elbow])
    np.testing.assert_allclose(trained._movement.reference[1:, :2], expected[1:], atol=1e-6)
    np.testing.assert_allclose(trained._movement.reference[0, :2], expected[0], atol=2e-3)


def test_stored_rows_are_real_steps_with_the_torques_as_applied():
    env = gym.make(CIRCLE)
    agent = motorlearn.make_agent("feedforward", env, seed=0, stiffness=100).learn(30)
    env.reset()
    states, accelerations, torques = np.split(agent.learn(50)._fitted_on, [4, 6], axis=1)
    assert len(states) == 80 and (np.abs(torques) == [40, 20]).any()
    after = KernelDynamics(env.unwrapped.true_dynamics()).simulate(states, torques[:, None])[:, 1]
    np.testing.assert_allclose((after - states)[:, 2:] / 0.02, accelerations, atol=1e-6)


def test_it_learns_another_arm_and_circle():
    env = gym.make(CIRCLE, masses=(0.7, 1.3), centre=(0.9, 0.5), radius=0.2, friction=0.4)
    assert play(motorlearn.make_agent("feedforward", env, regressor="linear").learn(300), env)[2]


def test_local_models_escape_where_nearest_neighbour_stalls():
    errors = {
        name: motorlearn.make_agent(
            "feedforward", CIRCLE, regressor=name, stiffness=0.25, damping=0.05
        )
        .learn(450)
        .torque_errors
        for name in ("nearest", "linear")
    }
    assert errors["nearest"][0] == errors["linear"][0]
    assert errors["nearest"][-1] > 10 * errors["linear"][-1]


@pytest.mark.parametrize("regressor", ["rbf", Ridge(0.1), ExtraTreesRegressor(3)])
def test_any_regressor_plugs_in_and_is_seeded(regressor):
    first, second = (
        motorlearn.make_agent("feedforward", CIRCLE, seed=1, regressor=regressor).learn(200)
        for _ in range(2)
    )
    assert first.torque_errors == second.torque_errors
    assert first.torque_errors[-1] < first.torque_errors[0] / 3
    assert not hasattr(regressor, "n_features_in_")


def test_a_saved_agent_acts_and_learns_on_alike(tmp_path):
    agent = motorlearn.make_agent("feedforward", CIRCLE, seed=0, regressor="linear").learn(100)
    agent.save(tmp_path / "agent.npz")
    loaded, env = motorlearn.load_agent(tmp_path / "agent.npz"), gym.make(CIRCLE)
    np.testing.assert_array_equal(play(loaded, env, keep_state=False)[0], play(agent, env)[0])
    assert loaded.learn(100).torque_errors == agent.learn(100).torque_errors


def test_an_untrained_agent_is_a_pd_controller_from_any_step():
    agent, env = motorlearn.make_agent("feedforward", CIRCLE), gym.make(CIRCLE)
    actions = play(agent, env)[0]
    observation, _ = env.reset(seed=0)
    for action in actions[:20]:
        observation = env.step(action)[0]
    np.testing.assert_allclose(agent.predict(observation)[0], actions[20], atol=1e-5)
    assert agent.learn(0).torque_errors == []


@pytest.mark.parametrize("name", ["OneLinkArm", "TwoLinkArm", "SwingUp", "SwingUpBalance"])
def test_tasks_without_a_reference_are_refused(name):
    with pytest.raises(ValueError, match="needs a tracking task"):
        motorlearn.make_agent("feedforward", f"motorlearn/{name}-v0")


@pytest.mark.parametrize(
    "options", [{"regressor": "linaer"}, {"regressor": Ridge}, {"stiffness": -1}, {"capacity": 0}]
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        motorlearn.make_agent("feedforward", CIRCLE, **options)
