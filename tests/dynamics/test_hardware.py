"""Late motors and real sensors: their equations, and finding them from steps alone."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from motorlearn.agents.dynamics.actuator import Actuator
from motorlearn.agents.dynamics.calibration import calibrate, with_actuator
from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.dynamics.samples import Samples
from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.agents.planning.dynamics import KernelDynamics

DT = 0.02
QUICK = settings(max_examples=15, deadline=None, derandomize=True)
ACTUATORS = st.builds(Actuator, st.floats(0, 0.05), st.floats(0, 0.03))


def shaken(task, steps, **options):
    """An arm's space, its steps under noise about the torque that holds it, and its physics."""
    env, rng = gym.make(f"motorlearn/{task}-v0", **options), np.random.default_rng(0)
    space, (before, _), rows = StateSpace.described(env.unwrapped.task), env.reset(seed=0), []
    idle = space.idle(space.states(before)) / space.limits
    for step in range(steps):
        action = rng.normal(idle, 0.15).astype(np.float32)
        after, reward, *_ = env.step(action)
        rows.append((before, action.astype(float), after, reward, False, 1, step))
        before = after
    physics = KernelDynamics(env.unwrapped.true_dynamics())
    return space, Rows._make(map(np.array, zip(*rows, strict=True))), physics


@QUICK
@given(ACTUATORS)
def test_the_weights_are_those_of_the_motors_equation(actuator):
    commands, fine = np.random.default_rng(0).normal(size=12), 400
    times = (np.arange(12 * fine) + 0.5) * DT / fine
    arrived = np.floor((times - actuator.delay) / DT).astype(int)
    torques, torque = [], 0.0
    for command in np.where(arrived < 0, 0, commands[arrived]):
        torque += (command - torque) * -np.expm1(-DT / fine / max(actuator.lag, 1e-12))
        torques.append(torque)
    last, left = np.array(torques[-fine:]), 1 - (np.arange(fine) + 0.5) / fine
    expected = last.mean(), 2 * (last * left).mean()
    np.testing.assert_allclose(actuator.weights(DT)[:, :12] @ commands[::-1], expected, atol=0.02)


@QUICK
@given(ACTUATORS)
def test_a_few_numbers_remember_every_command(actuator):
    commands, held = np.random.default_rng(0).normal(size=(30, 2)), 3
    memory, torques = np.full((held + 1, 2), 0.7), []
    for command in commands:
        *memory, torque = actuator.drive(DT, held) @ np.vstack([memory, command])
        torques.append(torque)
    np.testing.assert_allclose(torques, actuator.delivered(commands, DT, 0.7), atol=1e-4)


def test_plans_through_a_late_motor_match_the_arm_and_their_own_slopes():
    space, rows, _ = shaken("TwoLinkArm", 20, delay=0.03, motor_lag=0.01)
    space = with_actuator(space, Actuator(0.03, 0.01))
    kernel = gym.make("motorlearn/TwoLinkArm-v0").unwrapped.true_dynamics()
    dynamics, (states, controls, after) = (
        KernelDynamics(kernel, drive=space.drive),
        space.transitions(rows),
    )
    path = dynamics.simulate(states[0], controls[None])[0]
    np.testing.assert_allclose(path[1:, :2], after[:, :2], atol=5e-3)
    points = np.append(path[9], controls[9]) + 1e-5 * np.eye(space.width + 3, space.width + 2)
    ends = dynamics.simulate(points[:, :-2], points[:, None, -2:])[:, 1]
    slopes = dynamics.linearise(path[9:10], controls[9:10])[0]
    np.testing.assert_allclose(slopes, (ends[:-1] - ends[-1]).T / 1e-5, atol=1e-4)


@QUICK
@given(ACTUATORS, st.sampled_from(["exact", "differenced", "none"]))
def test_the_hardware_is_found_with_no_model(actuator, sensor):
    options = {"delay": actuator.delay, "motor_lag": actuator.lag, "speed_sensor": sensor}
    space, rows, _ = shaken("TwoLinkArm", 45, encoder_step=2e-4, **options)
    found = calibrate(space, rows).space.hardware
    assert found.speed_sensor == sensor
    assert found.actuator.total == pytest.approx(actuator.total, abs=0.002 + 0.1 * actuator.total)


@pytest.mark.parametrize("options", [{}, {"torque_noise": 0.05, "sensor_noise": 0.005}])
def test_none_is_found_where_there_is_none(options):
    assert calibrate(*shaken("SwingUpBalance", 100, **options)[:2]).space.hardware.ideal


def test_steps_that_nothing_explains_do_not_undo_what_was_found():
    space, rows, _ = shaken("TwoLinkArm", 45, delay=0.015, speed_sensor="differenced")
    found = calibrate(space, rows).space.hardware
    muddled = rows._replace(actions=np.random.default_rng(0).permutation(rows.actions))
    assert found.held and calibrate(space, muddled, found).space.hardware == found


def test_samples_from_angles_alone_obey_the_true_physics():
    space, rows, physics = shaken(
        "TwoLinkArm", 30, delay=0.015, motor_lag=0.01, speed_sensor="none"
    )
    samples = Samples.of(with_actuator(space, Actuator(0.015, 0.01)), rows)
    changes = (samples.after - samples.states)[:, 2:]
    assert samples.size == 29
    assert np.abs(samples.errors(physics)[:, 2:]).max() < 0.02 * np.abs(changes).max()


def test_steps_whose_commands_were_not_kept_make_no_samples():
    space, rows, _ = shaken("OneLinkArm", 20, delay=0.04)
    rows = rows.take(np.r_[:5, 10:20])
    samples = Samples.of(with_actuator(space, Actuator(0.04, 0)), rows)
    assert rows.step[samples.rows].tolist() == [*range(5), *range(12, 20)]
