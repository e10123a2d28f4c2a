"""How the five arm tasks begin, step, score and are observed."""

from typing import Any

from motorlearn.arm_objectives import (
    Pair,
    balance_residuals,
    circle_motion,
    circle_residuals,
    hand_motion,
    move_residuals,
    range_excess,
    swing_residuals,
)
from motorlearn.arrays import Array
from motorlearn.envs.kernels.arm_physics import (
    DT,
    MAX_SPEED,
    Equations,
    Motion,
    count_substeps,
    one_link,
    runge_kutta,
    two_links,
)
from motorlearn.envs.kernels.blocks import Record, keep_branch, lane
from motorlearn.envs.kernels.episodes import episode_kernel, state_type
from motorlearn.envs.kernels.noise import normal_pair, uniform_pair
from motorlearn.inlining import clip, inlined, sincos, squared

MAX_ANGLE = 1000.0

STATE = state_type(
    *("angle1", "angle2", "speed1", "speed2"),
    *("torque1", "torque2"),  # As commanded in the last step
    *("previous1", "previous2"),  # As commanded in the step before
    *("applied1", "applied2"),  # With noise
    *("goal1", "goal2", "hold1", "hold2"),
    "substeps",  # Of the step under way
    "tally",  # What success depends on so far: the worst error, or the steps spent upright
)

# Each step has its own random draws, and these are their places.
_START_ANGLES, _START_SPEEDS, _GOAL, TORQUES, SEEN_ANGLES, SEEN_SPEEDS = range(6)


@inlined
def jitter(s: Record, place: int, size: float, values: Pair) -> Pair:
    if size == 0:
        return values
    keep_branch()
    first, second = normal_pair(s.key, 6 * s.step + place)
    return values[0] + size * first, values[1] + size * second


@inlined
def body_of(p: Record) -> tuple[float, ...]:
    return p.inertia1, p.inertia2, p.coupling, p.weight1, p.weight2, p.friction


@inlined
def _begin(p: Record, s: Record) -> None:
    angles = jitter(s, _START_ANGLES, p.start_noise, (p.angle1, p.angle2))
    speeds = jitter(s, _START_SPEEDS, p.start_noise, (p.speed1, p.speed2))
    s.angle1, s.speed1 = angles[0], clip(speeds[0], MAX_SPEED)
    s.angle2, s.speed2 = (angles[1], clip(speeds[1], MAX_SPEED)) if p.links == 2 else (0.0, 0.0)
    s.torque1 = s.torque2 = s.tally = 0.0


@inlined
def begin_move(p: Record, s: Record) -> None:
    _begin(p, s)
    s.torque1, s.torque2 = p.torque1, p.torque2
    s.goal1, s.goal2, s.hold1, s.hold2 = p.goal1, p.goal2, p.hold1, p.hold2
    if p.random_goal:
        first, second = uniform_pair(s.key, _GOAL)
        s.goal1 += 2 * first - 1
        s.goal2 += 2 * second - 1 if p.links == 2 else 0.0
        # One link's constants make the two-link gravity torques its own.
        s.hold1, s.hold2 = two_links(body_of(p), (s.goal1, s.goal2), (0.0, 0.0))[1]


@inlined
def _command(p: Record, action: float, previous: float, limit: float) -> float:
    torque = limit * clip(action, 1.0)
    return clip(previous + p.torque_rate * torque, limit) if p.torque_rate else torque


@inlined
def drive(links: int, p: Record, s: Record, action: Array) -> None:
    """Set the torques. A passive joint has a limit of zero, so one action can serve both."""
    s.previous1 = s.torque1
    s.applied1 = s.torque1 = _command(p, action[0], s.torque1, p.limit1)
    if links == 2:
        s.previous2 = s.torque2
        s.applied2 = s.torque2 = _command(p, action[-1], s.torque2, p.limit2)


@inlined
def _move(links: int, equations: Equations, p: Record, block: Record, actions: Array) -> None:
    """``links`` is known when compiling, so one link pays nothing for a second."""
    body, count = body_of(p), len(actions)
    for i in range(count):
        s = lane(block, i)
        drive(links, p, s, actions[i])
        s.substeps = count_substeps(s.speed1, s.speed2 if links == 2 else 0.0)
    for i in range(count if p.torque_noise else 0):
        s = lane(block, i)
        first, second = jitter(s, TORQUES, p.torque_noise, (0.0, 0.0))
        s.applied1 += p.limit1 * first
        s.applied2 += p.limit2 * second
    substep, more = 0, True
    while more:
        substep, more = substep + 1, False
        for i in range(count):
            s = lane(block, i)
            h = DT / s.substeps if substep <= s.substeps else 0.0  # Zero changes nothing.
            before, torques = (s.angle1, s.angle2, s.speed1, s.speed2), (s.applied1, s.applied2)
            s.angle1, angle2, s.speed1, speed2 = runge_kutta(equations, body, before, torques, h)
            if links == 2:
                s.angle2, s.speed2 = angle2, speed2
            more |= substep < s.substeps
    for i in range(count):
        s = lane(block, i)
        s.speed1 = clip(s.speed1, MAX_SPEED)
        if links == 2:
            s.speed2 = clip(s.speed2, MAX_SPEED)


@inlined
def _one_link(p: Record, block: Record, actions: Array) -> None:
    _move(1, one_link, p, block, actions)


@inlined
def _two_links(p: Record, block: Record, actions: Array) -> None:
    _move(2, two_links, p, block, actions)


@inlined
def _reward(residuals: tuple[float, ...]) -> float:
    reward = 0.0
    for residual in residuals:
        reward -= residual * residual
    return reward


@inlined
def _hand(p: Record, s: Record) -> tuple[Any, ...]:
    return hand_motion((p.length1, p.length2), (s.angle1, s.angle2), (s.speed1, s.speed2))


@inlined
def _settle_joint(
    last: bool, error: float, speed: float, torque: float, previous: float, hold: float
) -> tuple[float, bool]:
    reward = _reward(move_residuals(DT, last, error, speed, torque, previous, hold))
    return reward, (abs(error) <= 0.02) & (abs(speed) < 0.1)


@inlined
def settle_one_link(p: Record, s: Record, action: Array) -> tuple[float, bool, bool]:
    last, error = s.step + 1 == p.horizon, s.angle1 - s.goal1
    reward, still = _settle_joint(last, error, s.speed1, s.torque1, s.previous1, s.hold1)
    return reward, last, still


@inlined
def settle_two_links(p: Record, s: Record, action: Array) -> tuple[float, bool, bool]:
    first, last, success = settle_one_link(p, s, action)
    error = s.angle2 - s.goal2
    second, still = _settle_joint(last, error, s.speed2, s.torque2, s.previous2, s.hold2)
    return first + second, last, success & still


@inlined
def settle_circle(p: Record, s: Record, action: Array) -> tuple[float, bool, bool]:
    hand = _hand(p, s)
    reference = circle_motion((p.centre_x, p.centre_y), p.radius, (s.step + 1) * DT)
    s.tally = max(s.tally, squared(hand[0] - reference[0]) + squared(hand[1] - reference[1]))
    reward = _reward(circle_residuals(DT, hand, reference, (s.torque1, s.torque2)))
    return reward, s.step + 1 == p.horizon, s.tally <= 0.01**2


@inlined
def settle_swing(p: Record, s: Record, action: Array) -> tuple[float, bool, bool]:
    last = s.step + 1 == p.horizon
    s.tally = max(s.tally, abs(range_excess(s.angle2)))
    reward = _reward(swing_residuals(DT, last, (s.angle1, s.angle2), s.torque2))
    return reward, last, (sincos(s.angle1)[0] > 0) & (s.tally <= 0.15)


@inlined
def settle_balance(p: Record, s: Record, action: Array) -> tuple[float, bool, bool]:
    tip, lengths = _hand(p, s), (p.length1, p.length2)
    s.tally = s.tally + 1 if tip[1] > 0.95 * (p.length1 + p.length2) else 0.0
    reward = _reward(balance_residuals(DT, lengths, tip, (s.speed1, s.speed2), s.torque2))
    return reward, False, s.tally >= 50


@inlined
def _sense(p: Record, s: Record) -> Motion:
    angle1, angle2 = jitter(s, SEEN_ANGLES, p.sensor_noise, (s.angle1, s.angle2))
    speed1, speed2 = jitter(s, SEEN_SPEEDS, p.sensor_noise, (s.speed1, s.speed2))
    return angle1, angle2, clip(speed1, MAX_SPEED), clip(speed2, MAX_SPEED)


@inlined
def show_one_link(p: Record, s: Record, sensed: Motion, speeds: bool, out: Array) -> None:
    """Lay out an observation. What follows the speeds, if they are shown, counts from the end."""
    out[0] = clip(sensed[0], MAX_ANGLE)
    if speeds:
        out[1] = sensed[2]
    out[-4], out[-3], out[-2], out[-1] = s.torque1, s.goal1, s.hold1, s.step / p.horizon


@inlined
def show_two_links(p: Record, s: Record, sensed: Motion, speeds: bool, out: Array) -> None:
    out[0], out[1] = clip(sensed[0], MAX_ANGLE), clip(sensed[1], MAX_ANGLE)
    if speeds:
        out[2], out[3] = sensed[2], sensed[3]
    out[-1] = s.step / p.horizon


@inlined
def show_goals(s: Record, out: Array) -> None:
    out[-7], out[-6] = s.torque1, s.torque2
    out[-5], out[-4], out[-3], out[-2] = s.goal1, s.goal2, s.hold1, s.hold2


@inlined
def show_balance(sensed: Motion, speeds: bool, out: Array) -> None:
    (sin1, cos1), (sin2, cos2) = sincos(sensed[0]), sincos(sensed[1])
    out[0], out[1] = clip(cos1, 1.0), clip(sin1, 1.0)
    out[2], out[3] = clip(cos2, 1.0), clip(sin2, 1.0)
    if speeds:
        out[4], out[5] = sensed[2], sensed[3]


@inlined
def _observe_one_link(p: Record, s: Record, out: Array) -> None:
    show_one_link(p, s, _sense(p, s), True, out)


@inlined
def _observe_two_links(p: Record, s: Record, out: Array) -> None:
    show_two_links(p, s, _sense(p, s), True, out)


@inlined
def _observe_two_link_move(p: Record, s: Record, out: Array) -> None:
    _observe_two_links(p, s, out)
    show_goals(s, out)


@inlined
def _observe_balance(p: Record, s: Record, out: Array) -> None:
    show_balance(_sense(p, s), True, out)


ONE_LINK_MOVE = episode_kernel(begin_move, _one_link, settle_one_link, _observe_one_link)
TWO_LINK_MOVE = episode_kernel(begin_move, _two_links, settle_two_links, _observe_two_link_move)
CIRCLE = episode_kernel(_begin, _two_links, settle_circle, _observe_two_links)
SWING = episode_kernel(_begin, _two_links, settle_swing, _observe_two_links)
BALANCE = episode_kernel(_begin, _two_links, settle_balance, _observe_balance)
