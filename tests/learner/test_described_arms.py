"""The arm agents, as users call them."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

import motorlearn
from motorlearn.agents.planning.dynamics import KernelDynamics
from motorlearn.kernel import Kernel

# Best returns from an independent solver.
BEST = {"OneLinkArm": -2.28652, "TwoLinkArm": -1.06420, "TwoLinkCircle": -0.024660}


def make(name, **options):
    return gym.make(f"motorlearn/{name}-v0", **options)


def score(agent, env, episodes=1):
    return motorlearn.evaluate(agent, env, episodes=episodes, seed=0).mean_return


def play(agent, env, keep_state=True, **reset):
    """The return, the last info and the actions of one episode."""
    observation, _ = env.reset(seed=0, **reset)
    state, total, actions, done = None, 0.0, [], False
    while not done:
        action, state = agent.predict(observation, state if keep_state else None)
        observation, reward, terminated, truncated, info = env.step(action)
        total, done = total + reward, terminated or truncated
        actions.append(action)
    return total, info, np.array(actions)


@pytest.fixture(scope="module")
def trained():
    return motorlearn.make_agent("hyperbf", make("TwoLinkArm", friction=0.2), seed=0).learn(100)


@pytest.mark.parametrize("task", BEST)
@pytest.mark.parametrize(
    ("name", "trials", "gap"), [("oracle", 0, 1e-4), ("lagrangian", 1, 0.05), ("hyperbf", 2, 0.05)]
)
def test_reaches_the_best_return(task, name, trials, gap):
    agent = motorlearn.make_agent(name, make(task), seed=1).learn(50 * trials)
    assert score(agent, make(task)) == pytest.approx(BEST[task], rel=gap)


def test_lwr_and_plugged_regressors_learn():
    class PlainRegressor:  # Has no compiled kernel.
        def fit(self, X, y, sample_weight=None):
            self.slopes = np.linalg.lstsq(X, y)[0]

        def predict(self, X):
            return X @ self.slopes

        def jacobian(self, X):
            return np.tile(self.slopes.T, (len(X), 1, 1))

        def uncertainty(self, X):
            return np.zeros((len(X), 1))

    plain = {"regressor": PlainRegressor(), "within_trials": False, "feedback": "lqr"}
    for name, options in (("lwr", {}), ("hyperbf", plain)):
        agent = motorlearn.make_agent(name, make("OneLinkArm"), seed=0, **options).learn(100)
        assert score(agent, agent.env) == pytest.approx(BEST["OneLinkArm"], rel=0.05)


def test_hyperbf_learns_the_swing_up_in_three_trials():
    agent = motorlearn.make_agent("hyperbf", make("SwingUp"), seed=0).learn(450)
    total, info, _ = play(agent, make("SwingUp"))
    assert info["is_success"]
    assert total > 1.05 * -1.19075


def test_lagrangian_balances_after_two_trials_and_stays_up():
    agent = motorlearn.make_agent("lagrangian", make("SwingUpBalance"), seed=0).learn(500)
    assert play(agent, make("SwingUpBalance", max_episode_steps=700))[1]["is_success"]
    # With no state and no clock it finds its place from the observation, many turns away.
    top = {"options": {"state": [np.pi / 2 + 4 * np.pi + 0.01, -2 * np.pi, 0, 0]}}
    short = make("SwingUpBalance", max_episode_steps=55)
    assert play(agent, short, keep_state=False, **top)[1]["is_success"]


def longer(name, horizon):
    env = type(name, (type(make(name).unwrapped),), {"horizon": horizon})()
    return gym.wrappers.TimeLimit(env, horizon)


@pytest.mark.parametrize(("name", "trials"), [("oracle", 0), ("hyperbf", 1)])
def test_ten_turns_of_the_circle_cost_ten_times_one(name, trials):
    env = longer("TwoLinkCircle", 500)
    agent = motorlearn.make_agent(name, env, seed=0).learn(500 * trials)
    assert score(agent, env) == pytest.approx(10 * BEST["TwoLinkCircle"], rel=0.01)


def test_a_longer_episode_does_not_put_off_the_swing_up():
    env = longer("SwingUpBalance", 1000)
    agent = motorlearn.make_agent("oracle", env, seed=0, restarts=12)
    total, info, _ = play(agent, env)
    assert info["is_success"] and total > -1.5


def test_torque_rate_control_earns_the_same_return():
    env = make("TwoLinkArm", control="torque_rate")
    agent = motorlearn.make_agent("hyperbf", env, seed=0).learn(150)
    assert score(agent, env) == pytest.approx(BEST["TwoLinkArm"], rel=0.05)


def test_new_goals_need_no_more_practice():
    env = make("TwoLinkArm", goal="random")
    best = score(motorlearn.make_agent("oracle", env, 0), env, 10)
    for seed in (3, 4, 5):  # Leaping straight to each goal costs the last of them 200 times more.
        agent = motorlearn.make_agent("hyperbf", env, seed).learn(250)
        assert score(agent, env, 10) == pytest.approx(best, rel=0.1)


def test_a_model_serves_a_new_objective(tmp_path):
    teacher = motorlearn.make_agent("lagrangian", make("TwoLinkArm"), seed=0).learn(50)
    teacher.save(tmp_path / "teacher.npz")
    for model in (teacher, tmp_path / "teacher.npz"):
        pupil = motorlearn.make_agent("lagrangian", make("TwoLinkCircle"), seed=0, model=model)
        assert score(pupil, pupil.env) == pytest.approx(BEST["TwoLinkCircle"], rel=0.01)
    with pytest.raises(ValueError, match="The model has 2 joints"):
        motorlearn.make_agent("lagrangian", make("OneLinkArm"), model=teacher)


def test_more_practice_makes_it_no_worse_and_memory_stays_bounded():
    agent = motorlearn.make_agent("hyperbf", make("TwoLinkArm"), seed=2, capacity=200).learn(100)
    for _ in range(10):
        assert score(agent.learn(50), agent.env) > 1.01 * BEST["TwoLinkArm"]
    assert len(agent.experience) == 200


def test_a_trial_that_worked_outlasts_a_model_that_goes_wrong():
    agent = motorlearn.make_agent("hyperbf", make("TwoLinkArm"), seed=0).learn(150)
    rows = agent.rows
    wrong = rows.after + np.pad([0, 0, 0.3, -0.3], (0, 7))
    agent.experience.prepend(rows._replace(after=wrong, episode=-rows.episode))
    assert score(agent.learn(150), agent.env) > 1.05 * BEST["TwoLinkArm"]


@pytest.mark.parametrize(("name", "control"), [("hyperbf", "torque"), ("lwr", "torque_rate")])
def test_stored_transitions_are_real_even_if_the_env_is_used_between_calls(name, control):
    env = make("TwoLinkArm", control=control)
    agent = motorlearn.make_agent(name, env, seed=0, exploration=1.0).learn(30).learn(5)
    assert agent.trials == 1
    env.reset()
    agent.learn(70)
    assert (agent.trials, agent.num_timesteps) == (3, 105)
    states, torques, after = agent.transitions
    truth = KernelDynamics(env.unwrapped.true_dynamics()).simulate(states, torques[:, None])
    np.testing.assert_allclose(truth[:, 1], after, atol=1e-9)


def test_learning_in_pieces_or_across_a_save_changes_nothing(trained, tmp_path):
    env = make("TwoLinkArm", friction=0.2)
    pieces = motorlearn.make_agent("hyperbf", env, seed=0).learn(13)
    score(pieces, make("TwoLinkArm"))
    np.testing.assert_array_equal(pieces.learn(87).transitions[1], trained.transitions[1])
    pieces.save(tmp_path / "agent.npz")
    loaded = motorlearn.load_agent(tmp_path / "agent.npz").learn(50)
    assert loaded.num_timesteps == 150
    assert score(loaded, env) == pytest.approx(score(pieces.learn(50), env), rel=1e-3)


def test_a_fresh_process_repeats_each_run_and_loads_the_same_agents(tmp_path):
    script = """
import gymnasium as gym, motorlearn, numpy as np, sys
np.random.seed(99)
for name in sys.argv[1:]:
    loaded = motorlearn.load_agent(f"{name}.npz")
    env = loaded.env
    assert env.unwrapped.options["friction"] == 0.2
    agents = [loaded, *(motorlearn.make_agent(name, env, seed).learn(50) for seed in (0, 1))]
    np.save(name, [agent.predict(env.reset(seed=0)[0])[0] for agent in agents])
"""
    actions = {}
    for name in ("hyperbf", "lagrangian", "lwr", "oracle", "feedforward"):
        env = make("TwoLinkCircle", friction=0.2, start_noise=0.01)
        agent = motorlearn.make_agent(name, env, seed=0).learn(50)
        agent.save(tmp_path / f"{name}.npz")
        actions[name] = agent.predict(env.reset(seed=0)[0])[0]
        with pytest.raises(ValueError, match="different task"):
            motorlearn.load_agent(tmp_path / f"{name}.npz", env=make("TwoLinkCircle", radius=0.2))
    subprocess.run([sys.executable, "-c", script, *actions], cwd=tmp_path, check=True)
    for name, action in actions.items():
        loaded, again, other = np.load(tmp_path / f"{name}.npy")
        np.testing.assert_array_equal([loaded, again], [action, action], name)
        assert name == "oracle" or (other != action).any()


def test_predict_takes_batches_and_needs_no_state(trained):
    env = make("TwoLinkArm", friction=0.2)
    total, _, actions = play(trained, env)
    assert play(trained, env, keep_state=False)[0] == pytest.approx(total, rel=0.01)
    first = env.reset()[0]
    batch, state = trained.predict(np.array([first, first]))
    restarted, _ = trained.predict(np.array([first, first]), state, np.array([True, False]))
    np.testing.assert_array_equal(np.vstack([batch, restarted]), np.tile(actions[0], (4, 1)))
    assert state[0].planned_angles.shape == (50, 2)


def test_a_wrapper_that_changes_the_task_is_named_and_one_that_counts_is_not():
    class Scaled(gym.Wrapper):
        factor = 1.0

        def step(self, action):
            observation, reward, *rest = self.env.step(action)
            return observation, self.factor * reward, *rest

    env = Scaled(make("OneLinkArm"))
    assert motorlearn.make_agent("hyperbf", env, seed=0).learn(50).world.kind == "arm"
    env.factor = 2.0
    with pytest.raises(ValueError, match="a wrapper has changed the rewards"):
        motorlearn.make_agent("hyperbf", env, seed=0).learn(50)
    rescaled = gym.wrappers.RescaleAction(make("OneLinkArm"), np.float32(2), np.float32(10))
    with pytest.raises(ValueError, match="voids a description"):
        motorlearn.make_agent("oracle", rescaled)


def test_a_model_that_diverges_still_gives_finite_actions_within_bounds():
    def blow_up(parameters, x, value, jacobian):
        value[:] = np.nan

    env = make("OneLinkArm")
    env.unwrapped.true_dynamics = lambda: Kernel(blow_up, np.empty(0), False)
    agent = motorlearn.make_agent("oracle", env, seed=0, restarts=1).learn(2)
    assert not agent.nominal.plan.converged
    assert agent.predict(env.reset()[0])[0] in env.action_space


def test_the_oracle_finds_the_swing_up_unaided():
    agent = motorlearn.make_agent("oracle", make("SwingUp"), seed=0)
    assert score(agent, agent.env) > 1.01 * -1.19075
