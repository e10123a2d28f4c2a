import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

from motorlearn.agents.storage.archive import read_archive, write_archive
from motorlearn.envs.kernels.arm_physics import make_body, runge_kutta, two_links
from motorlearn.inlining import sincos
from motorlearn.kernel import KERNEL_SIGNATURE
from motorlearn.objective import Steps, step_costs
from motorlearn.registration import ENVIRONMENTS

PLANS = json.loads(Path(__file__).with_name("plans.json").read_text())
ARMS = ["OneLinkArm", "TwoLinkArm", "TwoLinkCircle", "SwingUp", "SwingUpBalance"]
MASSES, LENGTHS, GRAVITY = np.array([1.7, 0.6]), np.array([0.8, 1.3]), 9.81


def make(name, **options):
    return gym.make(f"motorlearn/{name}-v0", **options)


@pytest.mark.parametrize("plan", PLANS, ids=lambda plan: plan["id"])
def test_each_reference_plan_earns_its_return(plan):
    env, total = gym.make(plan["id"], **plan["kwargs"]), 0.0
    env.reset(seed=0)
    for step, action in enumerate(plan["actions"]):
        if "states" in plan:
            env.reset(options={"state": plan["states"][step]})
        _, reward, terminated, _, info = env.step(np.float32(action))
        total += reward
        assert terminated == ("states" not in plan and step == len(plan["actions"]) - 1)
    assert total == pytest.approx(plan["return"], abs=1e-5)
    assert info["is_success"] == ("states" not in plan)
    if not plan["kwargs"]:
        known = ENVIRONMENTS[env.spec.name + "-v0"]
        assert known.best_return == pytest.approx(total, rel=1e-3)
        assert known.steps == len(plan["actions"]) == env.unwrapped.task.horizon
        assert known.reward_threshold == env.spec.reward_threshold < total


def rods(q):
    """Each rod's centre and its Jacobian, by geometry alone."""
    along = np.array([np.cos(np.cumsum(q)), np.sin(np.cumsum(q))]).T * LENGTHS[:, None]
    across = along[:, ::-1] * [-1, 1]
    centres = [along[0] / 2, along[0] + along[1] / 2]
    jacobians = [np.c_[across[0] / 2, [0, 0]], np.c_[across[0] + across[1] / 2, across[1] / 2]]
    return centres, jacobians


def mass_matrix(q):
    spins = [np.outer(row, row) for row in ([1, 0], [1, 1])]
    parts = zip(MASSES, LENGTHS, rods(q)[1], spins, strict=True)
    return sum(m * (j.T @ j + length**2 / 12 * spin) for m, length, j, spin in parts)


def potential(q):
    return GRAVITY * MASSES @ np.array(rods(q)[0])[:, 1]


def energy(state):
    return state[2:] @ mass_matrix(state[:2]) @ state[2:] / 2 + potential(state[:2])


def lagrange(state, torque, friction):
    """Accelerations from Lagrange's equations, with complex-step derivatives."""
    q, v = state[:2], state[2:]
    slopes = [mass_matrix(q + 1e-30j * axis).imag / 1e-30 for axis in np.eye(2)]
    weight = np.array([potential(q + 1e-30j * axis).imag / 1e-30 for axis in np.eye(2)])
    inertial = (slopes[0] * v[0] + slopes[1] * v[1]) @ v - [v @ slope @ v / 2 for slope in slopes]
    return np.linalg.solve(mass_matrix(q), torque - weight - inertial - friction * v)


@pytest.mark.parametrize(("action", "friction"), [((0, 0), 0.0), ((0.2, -0.05), 0.3)])
def test_unequal_links_follow_independently_derived_equations(action, friction):
    env = make("TwoLinkArm", masses=MASSES, lengths=LENGTHS, friction=friction)
    start, torque = np.array([0.4, -0.9, 1.0, -2.0]), np.multiply(action, [40, 20])
    env.reset(options={"state": start})
    for _ in range(25):
        env.step(action)
    truth = solve_ivp(
        lambda _, x: np.r_[x[2:], lagrange(x, torque, friction)],
        (0, 0.5),
        start,
        rtol=1e-8,
        atol=1e-9,
    )
    assert env.state == pytest.approx(truth.y[:, -1], abs=2e-3)
    accelerations = lagrange(start, torque, friction)
    batch = env.true_torque([start[:2]] * 3, start[2:], accelerations)
    assert batch == pytest.approx(np.tile(torque, (3, 1)), abs=1e-10)


def test_one_link_follows_its_equation():
    env = make("OneLinkArm", masses=2, lengths=[0.7], friction=0.4, gravity=5)
    env.reset(options={"state": [0.3, -1.0]})
    for _ in range(50):
        env.step([0.1])

    def rates(_, x):
        return x[1], (3 - 2 * 5 * 0.7 * np.cos(x[0]) - 0.4 * x[1]) / (2 * 0.7**2)

    truth = solve_ivp(rates, (0, 1), [0.3, -1.0], rtol=1e-10, atol=1e-10).y[:, -1]
    assert env.state == pytest.approx(truth, abs=1e-6)
    assert env.true_torque([0.3], [-1.0], [rates(0, (0.3, -1.0))[1]]) == pytest.approx([3])


def test_the_energy_error_falls_at_fourth_order():
    body, start, errors = make_body(MASSES, LENGTHS, GRAVITY, 0.0), (0.4, -0.9, 1.0, -2.0), []
    for steps in (80, 160):
        state = start
        for _ in range(steps):
            state = runge_kutta(two_links, body, state, (0.0, 0.0), 0.3 / steps)
        errors.append(abs(energy(np.array(state)) - energy(np.array(start))))
    assert np.log2(errors[0] / errors[1]) == pytest.approx(4, abs=0.4)


@pytest.mark.parametrize(("speed", "substeps"), [(14.9, 1), (-15.0, 2), (29.0, 2), (30.0, 3)])
def test_fast_joints_take_substeps(speed, substeps):
    env, state = make("TwoLinkArm", masses=MASSES, lengths=LENGTHS), (0.1, 0.7, 1.0, speed)
    env.reset(options={"state": state})
    env.step([0, 0])
    body = make_body(MASSES, LENGTHS, GRAVITY, 0.0)
    for _ in range(substeps):
        state = runge_kutta(two_links, body, state, (0.0, 0.0), 0.02 / substeps)
    assert env.state == pytest.approx(np.clip(state, -30, 30), abs=1e-12)


@given(st.floats(-1e6, 1e6))
@settings(derandomize=True, deadline=None)
def test_sincos_is_exact_to_rounding(angle):
    assert sincos(angle) == pytest.approx((np.sin(angle), np.cos(angle)), rel=0, abs=1e-15)


@pytest.mark.parametrize(
    ("name", "options"),
    [*((name, {}) for name in ARMS), ("TwoLinkArm", {"control": "torque_rate", "goal": "random"})],
)
def test_the_description_and_the_true_dynamics_give_the_episode(name, options, tmp_path):
    env = make(name, masses=1.3, lengths=1.1, friction=0.02, start_noise=0.1, **options)
    arm, rng = env.unwrapped, np.random.default_rng(0)
    task, kernel = arm.task, arm.true_dynamics()
    kernel.function.compile(KERNEL_SIGNATURE)
    entries, limits = np.array(task.observation), np.array(task.torque_limits)
    observation, rows, rewards = env.reset(seed=1)[0], [], []
    for step in range(task.horizon):
        action, before = rng.uniform(-1.5, 1.5, len(limits)), arm.state
        previous, torque = observation[entries == "torque"], limits * action.clip(-1, 1)
        if task.torque_rate:
            torque = (previous + 0.1 * torque).clip(-limits, limits)
        observation, reward, *_ = env.step(action)
        after = np.empty_like(before)
        kernel.function(kernel.parameters, np.r_[before, torque], after, np.empty((0, 0)))
        assert (after == arm.state).all()
        assert (observation[entries == "clock"] == (step + 1) / task.horizon).all()
        rows.append((np.r_[before, previous], torque, np.r_[after, torque[: len(previous)]], step))
        rewards.append(reward)
    steps = Steps(*map(np.array, zip(*rows, strict=True)), observation[entries == "context"])
    assert -step_costs(task.objective, steps) == pytest.approx(rewards, rel=1e-12)
    with pytest.raises(ValueError, match="next_state must have the shape"):
        task.objective(steps._replace(next_state=steps.next_state[:-1]))
    write_archive(tmp_path / "task.npz", "task", {"task": task})
    assert read_archive(tmp_path / "task.npz", "task")["task"] == task


def test_random_goals_lie_within_a_radian_and_come_with_their_holding_torque():
    envs = gym.make_vec("motorlearn/TwoLinkArm-v0", 2000, goal="random")
    seen = envs.reset(seed=0)[0]
    offsets = seen[:, 6:8] - seen[:, :2]
    assert 0.99 < abs(offsets).max() <= 1
    assert np.cov(offsets.T) == pytest.approx(np.eye(2) / 3, abs=0.03)
    assert seen[:, 8:10] == pytest.approx(make("TwoLinkArm").true_torque(seen[:, 6:8], 0, 0))


@pytest.mark.parametrize("noise", ["start_noise", "sensor_noise"])
def test_state_noises_are_independent_with_the_stated_size(noise):
    envs = gym.make_vec("motorlearn/TwoLinkArm-v0", 4000, **{noise: 0.1})
    seen, clean = envs.reset(seed=0)[0], make("TwoLinkArm").reset()[0]
    assert np.cov((seen - clean)[:, :4].T) == pytest.approx(0.01 * np.eye(4), abs=8e-4)
    assert (seen[:, 4:] == clean[4:]).all()
    assert (envs.state == clean[:4]).all() == envs.task.noisy_sensors == (noise == "sensor_noise")


def test_torque_noise_comes_after_clipping_and_costs_nothing():
    envs = gym.make_vec("motorlearn/OneLinkArm-v0", 4000, torque_noise=0.1, gravity=0)
    envs.reset(seed=0)
    seen, rewards, *_ = envs.step(np.full((4000, 1), 5.0))
    applied = seen[:, 1] / 0.02
    assert (applied.mean(), applied.std()) == pytest.approx((30, 3), abs=0.15)
    assert (seen[:, 2] == 30).all()
    assert rewards == pytest.approx(-0.001 * 30**2 / 0.02)


def test_the_passive_joint_gets_no_torque_noise():
    env = make("SwingUp", torque_noise=0.5, gravity=0, masses=MASSES, lengths=LENGTHS)
    env.reset(seed=0)
    for _ in range(10):
        env.step([0.0])
    assert abs(env.state[3]) > 0.05
    assert (mass_matrix(env.state[:2]) @ env.state[2:])[0] == pytest.approx(0, abs=1e-6)


def successes(name, state, steps, **options):
    env = make(name, **options)
    env.reset(options={"state": state})
    return [env.step(np.zeros(env.action_space.shape))[4]["is_success"] for _ in range(steps)]


def test_success_is_physical():
    up = np.pi / 2
    assert successes("OneLinkArm", [up - 0.019, 0], 1, gravity=0) == [True]
    assert successes("OneLinkArm", [up - 0.021, 0], 1, gravity=0) == [False]
    assert successes("OneLinkArm", [up, 0.11], 1, gravity=0) == [False]
    assert successes("SwingUpBalance", [up, 0, 0, 0], 51, gravity=0) == [False] * 49 + [True] * 2
    assert not any(successes("SwingUpBalance", [up - 0.33, 0, 0, 0], 51, gravity=0))
    assert successes("SwingUp", [0.1 - 2 * np.pi, -0.14, 0, 0], 1, gravity=0) == [True]
    assert successes("SwingUp", [-0.1, 1, 0, 0], 1, gravity=0) == [False]
    # Leaving the range, or the circle, once is a failure even after coming back.
    assert not any(successes("SwingUp", [up, -0.2, 0, 1], 20, gravity=0))
    start = make("TwoLinkCircle").reset()[0][:2]
    assert not any(successes("TwoLinkCircle", [*start, 0, 0], 50, gravity=0))


@pytest.mark.parametrize("name", ARMS)
@pytest.mark.parametrize(
    "options", [{}, {"masses": 0.03}, {"masses": 30, "sensor_noise": 10, "start_noise": 10}]
)
def test_full_torque_keeps_observations_inside_the_space(name, options):
    envs = gym.make_vec(f"motorlearn/{name}-v0", 4, **options)
    actions = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])[:, : envs.action_space.shape[1]]
    assert envs.reset(seed=0)[0] in envs.observation_space
    for _ in range(envs.task.horizon):
        observations, rewards, *_ = envs.step(actions)
        assert observations in envs.observation_space
        assert np.isfinite(rewards).all()
