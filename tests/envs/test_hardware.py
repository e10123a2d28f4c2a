import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from scipy.integrate import solve_ivp

from motorlearn.task import ArmTask

ARMS = ["OneLinkArm", "TwoLinkArm", "TwoLinkCircle", "SwingUp", "SwingUpBalance"]
NOISY = {"start_noise": 0.1, "torque_noise": 0.1, "sensor_noise": 0.1}
HARDWARE = {"delay": 0.015, "motor_lag": 0.01, "dry_friction": 0.1, "encoder_step": 0.0004}
DT = 0.02


def make(name, **options):
    return gym.make(f"motorlearn/{name}-v0", **options).unwrapped


def play(env, actions, **reset):
    first = env.reset(seed=3, **reset)[0]
    seen, rewards, *_ = zip(*(env.step(action) for action in actions), strict=True)
    return np.array([first, *seen]), np.array(rewards)


def random_actions(env, steps, size=1.0):
    return np.random.default_rng(0).uniform(-size, size, (steps, *env.action_space.shape))


def solve(ideal, state, commands, delay=0.0, motor_lag=0.0, dry_friction=0.0):
    """The state after the commands, with the motor as one more differential equation."""
    n, held = ideal.links, commands[0]

    def rates(_, y, command):
        q, v, motor = y.reshape(3, n)
        bias, *columns = ideal.true_torque(q, v, np.r_[np.zeros((1, n)), np.eye(n)])
        net = (motor if motor_lag else command) - bias - dry_friction * np.tanh(v / 0.02)
        return np.r_[v, np.linalg.solve(columns - bias, net), (command - motor) / (motor_lag or 1)]

    end = DT * (len(commands) - 1)
    edges = np.r_[0, delay + DT * np.arange(len(commands))].clip(0, end)
    y = np.r_[state, held]
    for start, stop, command in zip(edges, edges[1:], commands, strict=False):
        if stop > start:
            y = solve_ivp(rates, (start, stop), y, "LSODA", args=[command], rtol=1e-8, atol=1e-9)
            y = y.y[:, -1]
    return y[: 2 * n]


@pytest.mark.parametrize(
    ("name", "size", "options"),
    [
        ("TwoLinkArm", 0.3, {"delay": 0.015, "motor_lag": 0.01, "dry_friction": 0.1}),
        ("TwoLinkArm", 0.05, {"delay": 0.047, "motor_lag": 0.0005}),
        ("SwingUp", 0.6, {"dry_friction": 3.0}),  # It sticks and slips.
        ("OneLinkArm", 1.0, {"delay": 0.06, "dry_friction": 5.0}),
    ],
)
def test_the_motion_is_what_scipy_integrates(name, size, options):
    env, ideal = make(name, **options), make(name)
    actions = random_actions(env, 6, size)
    ideal.reset()
    commands = np.zeros((7, env.links))
    commands[1:, env.task.driven] = actions * env.task.torque_limits
    if "Arm" in name:
        commands[0] = ideal.true_torque(ideal.state[: env.links], 0, 0)
    play(env, actions)
    assert env.state == pytest.approx(solve(ideal, ideal.state, commands, **options), abs=2e-5)


@pytest.mark.parametrize("delay", [0.013, 0.02, 0.14, 0.199, 0.2])
def test_a_free_mass_gains_the_impulse_that_has_arrived(delay):
    env = make("OneLinkArm", gravity=0, delay=delay)
    actions = random_actions(env, 40)
    seen, _ = play(env, actions)
    times = DT * np.arange(41)
    impulse = np.r_[0, np.cumsum(30 * DT * actions)]
    assert seen[:, 1] == pytest.approx(np.interp(times - delay, times, impulse), abs=1e-12)
    assert (seen[1:, 2] == 30 * actions[:, 0]).all()


@pytest.mark.parametrize("name", ARMS)
def test_without_a_speed_sensor_only_the_speeds_are_missing(name):
    options = NOISY | ({"goal": "random", "control": "torque_rate"} if "Arm" in name else {})
    ideal, blind = make(name, **options), make(name, speed_sensor="none", **options)
    actions = random_actions(ideal, 50)
    (expected, paid), (seen, rewards) = play(ideal, actions), play(blind, actions)
    kept = np.array(ideal.task.observation) != "speed"
    assert seen == pytest.approx(expected[:, kept], abs=1e-8)
    assert rewards == pytest.approx(paid)
    assert blind.task.observation == tuple(np.array(ideal.task.observation)[kept])
    assert blind.task.joints == ideal.task.joints
    assert (blind.observation_space.high == ideal.observation_space.high[kept]).all()


def test_encoders_round_and_speeds_are_their_differences():
    ideal = make("TwoLinkCircle")
    env = make("TwoLinkCircle", encoder_step=0.01, speed_sensor="differenced")
    actions, start = random_actions(env, 10, 0.1), {"state": [0.123, 1.0, 2.1, -0.7]}
    (true, paid), (seen, rewards) = (play(e, actions, options=start) for e in (ideal, env))
    angles = np.r_[[true[0, :2] - DT * true[0, 2:4]], true[:, :2]].round(2)
    assert seen[:, :2] == pytest.approx(angles[1:], abs=1e-12)
    assert seen[:, 2:4] == pytest.approx(np.diff(angles, axis=0) / DT, abs=1e-10)
    assert (rewards == paid).all()


def test_only_the_sensors_show_in_the_description():
    assert make("SwingUp", delay=0.1, motor_lag=0.1, dry_friction=1).task == make("SwingUp").task
    assert make("SwingUp", encoder_step=0.001).task.noisy_sensors
    assert make("SwingUp", speed_sensor="differenced").task.noisy_sensors
    with pytest.raises(ValueError, match="'speed'"):
        ArmTask(abs, DT, 5, ("angle", "angle", "speed"), (1.0,))


@pytest.mark.parametrize("name", ["OneLinkArm", "TwoLinkArm", "SwingUp"])
def test_the_ground_truth_has_dry_friction_but_no_delay_or_lag(name):
    env, late = make(name, dry_friction=0.4), make(name, **HARDWARE | {"dry_friction": 0.4})
    kernel, after = late.true_dynamics(), np.empty(2 * env.links)
    env.reset()
    for action in random_actions(env, 10):
        x = np.r_[env.state, action * env.task.torque_limits]
        kernel.function(kernel.parameters, x, after, np.empty((0, 0)))
        env.step(action)
        assert (after == env.state).all()
    speeds = np.full(env.links, 0.01)
    extra = env.true_torque(0, speeds, 0) - make(name).true_torque(0, speeds, 0)
    assert extra == pytest.approx(0.4 * np.tanh(0.5))


@pytest.mark.parametrize("name", ["TwoLinkArm", "SwingUpBalance"])
def test_vectors_match_sync_across_blocks_resets_and_copies(name):
    options = NOISY | HARDWARE | {"delay": 0.07, "speed_sensor": "differenced"}
    native, sync = (
        gym.make_vec(f"motorlearn/{name}-v0", 66, mode, max_episode_steps=14, **options)
        for mode in ("vector_entry_point", "sync")
    )
    assert data_equivalence(native.reset(seed=1), sync.reset(seed=1), exact=True)
    for actions in random_actions(native, 20):
        native = pickle.loads(pickle.dumps(native))
        assert data_equivalence(native.step(actions), sync.step(actions), exact=True)


def test_a_reset_forgets_the_commands_in_flight_and_frames_are_drawn():
    env = make("TwoLinkArm", render_mode="rgb_array", **HARDWARE | {"delay": 0.1})
    actions = random_actions(env, 8)
    first, frame = play(env, actions), env.render()
    assert data_equivalence(play(env, actions), first, exact=True)
    assert (env.render() == frame).all()


@pytest.mark.parametrize(
    "option",
    [
        {"delay": 0.21},
        {"delay": -0.01},
        {"motor_lag": np.nan},
        {"dry_friction": 17},
        {"encoder_step": 1e-320},
        {"speed_sensor": "differences"},
    ],
)
def test_bad_options_are_refused_by_name(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        make("SwingUp", **option)
