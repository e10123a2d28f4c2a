"""The arm tasks on hardware: late and sluggish motors, dry friction and coarse sensors.

One kernel serves all five, so that it compiles once and an ideal arm pays nothing for it.
"""

import numpy as np

from motorlearn.arm_objectives import Pair
from motorlearn.arrays import Array
from motorlearn.envs.kernels import arms
from motorlearn.envs.kernels.arm_physics import DT, MAX_SPEED, Motion
from motorlearn.envs.kernels.blocks import Record, lane, record_type
from motorlearn.envs.kernels.episodes import episode_kernel
from motorlearn.envs.kernels.hardware_physics import Arm, advance, motor_torques
from motorlearn.inlining import clip, inlined

MAX_DELAY = 0.2
_QUEUE = round(MAX_DELAY / DT) + 2  # Commands kept: this step's, and all that may still act

ONE_LINK_MOVE, TWO_LINK_MOVE, CIRCLE, SWING, BALANCE = range(5)
SPEED_SENSORS = ("exact", "differenced", "none")
_EXACT, _DIFFERENCED, _NONE = range(3)

STATE = record_type(
    *((name, arms.STATE[name]) for name in arms.STATE.names or ()),
    *((name, "f8") for name in ("motor1", "motor2")),  # The torques that the motors now give
    *((name, "f8") for name in ("seen1", "seen2")),  # The angles observed before the last step
    ("commands", "f8", (_QUEUE, 2)),  # Step k's is in row k % _QUEUE.
)


@inlined
def _begin(p: Record, s: Record) -> None:
    arms.begin_move(p, s)  # Tasks without a goal or a starting torque have zeros for them.
    s.motor1, s.motor2 = s.torque1, s.torque2


@inlined
def _command(p: Record, block: Record, i: int, step: int) -> Pair:
    """Episode i's command of a step, which may lie before the start."""
    if step < 0:
        return p.torque1, p.torque2
    return block.commands[step % _QUEUE, 0, i], block.commands[step % _QUEUE, 1, i]


@inlined
def _follow(p: Record, s: Record, command: Pair, duration: float) -> None:
    """Let the motors follow one command for a part of a step."""
    arm = Arm(arms.body_of(p), p.links, p.dry_friction, p.braking, p.motor_lag)
    noise = arms.jitter(s, arms.TORQUES, p.torque_noise, (0.0, 0.0))
    extra1, extra2 = p.limit1 * noise[0], p.limit2 * noise[1]
    start = (s.motor1 + extra1, s.motor2 + extra2)
    target = (command[0] + extra1, command[1] + extra2)
    before = (s.angle1, s.angle2, s.speed1, s.speed2)
    s.angle1, s.angle2, s.speed1, s.speed2 = advance(arm, before, start, target, duration)
    s.motor1, s.motor2 = motor_torques(arm, (s.motor1, s.motor2), command, duration)
    s.applied1, s.applied2 = s.motor1 + extra1, s.motor2 + extra2


@inlined
def _move(p: Record, block: Record, actions: Array) -> None:
    for i in range(len(actions)):
        s = lane(block, i)
        s.seen1, s.seen2 = _encode(p, s, arms.SEEN_ANGLES, (s.angle1, s.angle2))
        arms.drive(p.links, p, s, actions[i])
        block.commands[s.step % _QUEUE, 0, i] = s.torque1
        block.commands[s.step % _QUEUE, 1, i] = s.torque2
        # The delay is whole steps and a rest. During the rest, the command before still acts.
        arriving = s.step - int(p.delay_steps)
        for step in range(arriving - 1, arriving + 1):
            duration = DT - p.delay_rest if step == arriving else p.delay_rest
            _follow(p, s, _command(p, block, i, step), duration)
        s.speed1, s.speed2 = clip(s.speed1, MAX_SPEED), clip(s.speed2, MAX_SPEED)


@inlined
def _settle_hardware(p: Record, s: Record, action: Array) -> tuple[float, bool, bool]:
    if p.task == ONE_LINK_MOVE:
        return arms.settle_one_link(p, s, action)
    if p.task == TWO_LINK_MOVE:
        return arms.settle_two_links(p, s, action)
    if p.task == CIRCLE:
        return arms.settle_circle(p, s, action)
    if p.task == SWING:
        return arms.settle_swing(p, s, action)
    return arms.settle_balance(p, s, action)


@inlined
def _encode(p: Record, s: Record, place: int, angles: Pair) -> Pair:
    """What the encoders read: the angles with noise, then rounded."""
    first, second = arms.jitter(s, place, p.sensor_noise, angles)
    if p.encoder_step:
        first = p.encoder_step * np.rint(first / p.encoder_step)
        second = p.encoder_step * np.rint(second / p.encoder_step)
    return first, second


@inlined
def _sense(p: Record, s: Record) -> Motion:
    angles = _encode(p, s, arms.SEEN_ANGLES, (s.angle1, s.angle2))
    if p.speed_sensor == _DIFFERENCED:
        earlier = (s.seen1, s.seen2)
        if s.step == 0:  # As if the starting speeds had held for a step
            coasted = (s.angle1 - DT * s.speed1, s.angle2 - DT * s.speed2)
            earlier = _encode(p, s, arms.SEEN_SPEEDS, coasted)
        speeds = ((angles[0] - earlier[0]) / DT, (angles[1] - earlier[1]) / DT)
    else:
        speeds = arms.jitter(s, arms.SEEN_SPEEDS, p.sensor_noise, (s.speed1, s.speed2))
    return angles[0], angles[1], clip(speeds[0], MAX_SPEED), clip(speeds[1], MAX_SPEED)


@inlined
def _observe(p: Record, s: Record, out: Array) -> None:
    sensed, speeds = _sense(p, s), p.speed_sensor != _NONE
    if p.task == ONE_LINK_MOVE:
        arms.show_one_link(p, s, sensed, speeds, out)
    elif p.task == BALANCE:
        arms.show_balance(sensed, speeds, out)
    else:
        arms.show_two_links(p, s, sensed, speeds, out)
        if p.task == TWO_LINK_MOVE:
            arms.show_goals(s, out)


KERNEL = episode_kernel(_begin, _move, _settle_hardware, _observe)
