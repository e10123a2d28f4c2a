import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import motorlearn
from motorlearn.envs.kernels.hopper import Machine, _rates
from motorlearn.registration import ENVIRONMENTS
from motorlearn.scripts.playback.episode import record
from motorlearn.scripts.reproduce.atkeson_running import practise

HOP, TORQUE = "motorlearn/RunningMachine-v0", "motorlearn/RunningMachineTorque-v0"
REFERENCE = json.loads(Path(__file__).with_name("running_machine.json").read_text())


def test_single_steps_agree_with_an_independent_simulator():
    hop, torque = gym.make(HOP), gym.make(TORQUE)
    for step in REFERENCE["RunningMachineTorque-v0"]:
        torque.reset(options={"state": step["state"]})
        seen = torque.step(step["action"])[0]
        assert torque.unwrapped.state == pytest.approx(step["next_state"], abs=1e-6)
        assert seen[:9] == pytest.approx(step["next_state"][1:], abs=1e-6)
    for step in REFERENCE["RunningMachine-v0"]:
        hop.reset(options={"state": step["state"]})
        seen = hop.step(step["action"])[0]
        assert seen[:2] == pytest.approx([step["height"], step["speed"]], abs=1e-6)


def test_other_machines_obey_dalemberts_principle():
    def parts(q):
        """The leg's centre and angle, then the body's."""
        leg, body = np.array([np.sin(q[2:4]), np.cos(q[2:4])]).T
        return np.r_[q[:2] + 0.5 * leg, q[2], q[:2] + q[4] * leg + 0.4 * body, q[3]]

    def jacobian(q):
        return np.array([parts(q + 1e-30j * axis).imag / 1e-30 for axis in np.eye(5)]).T

    q, v = np.array([0.3, -0.01, 0.4, -0.3, 0.8]), np.array([0.1, -0.2, 2.0, -1.5, 0.7])
    rates = np.array(_rates(Machine(4.0, 2.5, 600.0), (*q, *v), 7.0, 0.05))
    bending = (jacobian(q + 1e-6 * v) - jacobian(q - 1e-6 * v)) @ v / 2e-6
    accelerations = jacobian(q) @ rates[5:] + bending + [0, 9.81, 0, 0, 9.81, 0]
    forces = jacobian(q).T @ (accelerations * [1, 1, 1, 4, 4, 2.5])
    assert forces == pytest.approx([-30, 160, -7, 7, 150], abs=1e-6)


@pytest.mark.parametrize(
    ("name", "gains", "known", "success"),
    [
        # Rounding the actions moves contacts on their 1 ms grid, and this return by up to 0.2.
        (HOP, {}, pytest.approx(31.9, abs=0.2), 0),
        (HOP, {"neutral_gain": 0.2, "speed_gain": 0.03}, pytest.approx(13.8, abs=0.05), 0),
        (TORQUE, {}, pytest.approx(371.5, abs=0.05), 1),
    ],
)
def test_raiberts_law_earns_its_known_returns(name, gains, known, success):
    result = motorlearn.evaluate(motorlearn.make_agent("raibert", name, **gains), name, 1)
    assert (result.mean_return, result.success_rate) == (known, success)


def test_the_best_known_plan_earns_its_return():
    env, actions = gym.make(TORQUE), Path(__file__).with_name("running_plan.json").read_text()
    env.reset()
    total = sum(env.step(action)[1] for action in np.float32(json.loads(actions)))
    assert total == pytest.approx(ENVIRONMENTS["RunningMachineTorque-v0"].best_return, abs=0.05)


def test_a_step_pays_for_the_speed_shown_before_it_and_the_last_speed_holds():
    env = gym.make(HOP, speeds=(0.2, -0.1, 0.3), max_episode_steps=45)
    agent, seen, shown = motorlearn.make_agent("raibert", env), env.reset()[0], []
    for _ in range(45):
        shown.append(seen[-1])
        seen, reward, *_ = env.step(agent.predict(seen)[0])
        assert reward == pytest.approx(np.exp(-(((seen[1] - shown[-1]) / 0.25) ** 2)))
    assert shown == [0.2] * 14 + [-0.1] * 13 + [0.3] * 18


def test_random_speeds_walk_within_their_range():
    envs = gym.make_vec(HOP, 30, speeds="random")
    seen, shown = envs.reset(seed=0)[0], []
    for _ in range(40):
        shown.append(seen[:, -1])
        seen, _, fell, *_ = envs.step(0.4 * seen[:, 1:2])
        assert not fell.any()
    series = np.reshape(shown, (8, 5, 30))
    assert (series == series[:, :1]).all() and len(np.unique(series)) == 8 * 30
    assert -1 <= series.min() < -0.9 and 1.8 < series.max() <= 2
    assert 0.9 < abs(np.diff(series[:, 0], axis=0, prepend=0)).max() <= 1


@pytest.mark.parametrize(
    ("name", "state"),
    [
        (TORQUE, [0, 1, 0, 0.99, 1, 0, 0, 0, 2, 0]),  # It pitches over.
        (TORQUE, [0, 0.01, 1.26, 0.5, 1, 0, -3, 0, 0, 0]),  # Its hip gets too low.
        (HOP, [0, 50, 0, 0, 1, 0, 0, 0, 0, 0]),  # It has no apex within 3 s.
    ],
)
def test_a_fall_ends_the_episode_and_pays_nothing(name, state):
    env = gym.make(name, speeds=0)
    env.reset(options={"state": state})
    result = env.step(np.zeros(env.action_space.shape))
    assert result[1:] == (0, True, False, {"is_success": False})


@pytest.mark.parametrize("name", [HOP, TORQUE])
def test_the_true_dynamics_give_the_episode(name):
    env = gym.make(name, body_mass=9, body_inertia=12, stiffness=1100)
    task, kernel = env.unwrapped.task, env.unwrapped.true_dynamics()
    agent, seen = motorlearn.make_agent("raibert", env), env.reset()[0]
    motion = np.r_[seen[:-1], np.zeros(len(task.hidden))]
    for _ in range(3 if task.hops else 40):
        action = agent.predict(seen)[0]
        x = np.r_[motion, action * np.array(task.limits)]
        kernel.function(kernel.parameters, x, motion, np.empty((0, 0)))
        seen = env.step(action)[0]
        assert motion[: len(seen) - 1] == pytest.approx(seen[:-1], abs=1e-8)


@pytest.mark.parametrize(("name", "steps", "least"), [(HOP, 2, 1.99), (TORQUE, 50, 35)])
def test_the_oracle_finds_the_speed_in_the_first_stance(name, steps, least):
    env = gym.make(name, max_episode_steps=steps)
    oracle, raibert = (motorlearn.make_agent(each, env, seed=0) for each in ("oracle", "raibert"))
    best, usual = (motorlearn.evaluate(agent, env, 1).mean_return for agent in (oracle, raibert))
    assert best > least > usual


def test_local_models_pass_the_tuned_law_in_one_run():
    taught, learned = practise(degree=1, runs=2)
    assert taught.total_reward < 14 and learned.total_reward > 36


def test_only_raibert_and_the_oracle_are_told_of_the_machine():
    assert motorlearn.make_agent("hyperbf", HOP).world.task is None
    doubled = gym.wrappers.TransformAction(gym.make(HOP), lambda action: 2 * action, None)
    for name, env in (("raibert", "Pendulum-v1"), ("raibert", doubled), ("oracle", doubled)):
        with pytest.raises(ValueError, match="a running machine"):
            motorlearn.make_agent(name, env)


def test_a_recording_plays_each_hop_in_real_time_and_ends_as_it_did_live():
    env = gym.make(HOP, max_episode_steps=2, render_mode="rgb_array")
    recording = record(motorlearn.make_agent("raibert", env), env)
    frames, seconds = recording.frames(), env.unwrapped.snapshot()["substeps"] / 1000
    assert (len(frames) - 1) / recording.fps == pytest.approx(seconds, abs=0.02)
    assert (frames[-1] == env.render()).all()
    assert (frames[10] != frames[11])[90:300].any()
