"""The picture of an arm."""

import math

import numpy as np

from motorlearn.arm_objectives import circle_motion
from motorlearn.arrays import Array
from motorlearn.envs.arms import ArmEnv, MoveEnv, SwingUp, SwingUpBalance, TwoLinkCircle
from motorlearn.envs.kernels.arm_physics import DT
from motorlearn.envs.rendering.canvas import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PURPLE,
    RED,
    RULE,
    SKY,
    WHITE,
    Canvas,
    pale,
)
from motorlearn.envs.rendering.scene import SIZE, Scene, Track, round_step

_TRAIL = 250  # Steps
_ARC = np.linspace(0, 1, 17)


class ArmScene(Scene):
    """The arm, its goal or reference, the hand's trail, and each torque as an arc."""

    def _prepare(self, canvas: Canvas, env: ArmEnv) -> None:
        self._lengths, self._driven = env.lengths, env.task.driven
        self._has_goal, self._has_circle = isinstance(env, MoveEnv), isinstance(env, TwoLinkCircle)
        reach = float(env.lengths.sum())
        # The whole workspace is in view, so a flailing arm never leaves the picture.
        self.origin, self.scale = (SIZE / 2, SIZE / 2 + 3), (200 / reach, 200 / reach)
        turn = np.linspace(0, 2 * np.pi, 121)
        canvas.line(self._pixels(reach * np.cos(turn), reach * np.sin(turn)), RULE, 1.2)
        canvas.line(self._pixels([-reach, reach], 0), RULE, 1.2)
        canvas.line(self._pixels(0, [-reach, reach]), RULE, 1.2)
        unit = round_step(reach, 4)
        canvas.line(((SIZE - 18 - unit * self.scale[0], 462), (SIZE - 18, 462)), GREY, 1.5)
        canvas.text(f"{unit:g} m", (SIZE - 18, 449), GREY, 14, align=1)

        if self._has_circle:
            canvas.dashes(self._reference(np.linspace(0, 1, 65)), GREEN, 1.6)
        elif isinstance(env, SwingUp):
            canvas.line(self._pixels(0, [0, env.lengths[0]]), pale(GREEN), 13)
        elif isinstance(env, SwingUpBalance):
            canvas.dashes(
                self._pixels(np.linspace(-0.5, 0.5, 35) * reach, 0.95 * reach), GREEN, 1.6
            )
            canvas.disc(self._pixels(0, reach), pale(GREEN), 12)
        aim = "reference" if self._has_circle else "goal"
        self._legend_end = self._legend(canvas, {aim: GREEN, "trail": ORANGE, "torque": RED})

    def _draw(self, canvas: Canvas, track: Track, index: int, plan: Array | None) -> float:
        seconds = float(track["step"][index] * DT)
        if self._has_goal:
            goal = self._joints(track["goal1"][index], track["goal2"][index])
            canvas.line(goal, pale(GREEN), 13)
            canvas.disc(goal[-1], pale(GREEN, 0.6), 11)
        if plan is not None and len(plan):
            self._draw_ghost(canvas, plan)
        recent = slice(max(index - _TRAIL, 0), index + 1)
        poses = self._joints(track["angle1"][recent], track["angle2"][recent])
        canvas.line(poses[:-25, -1], pale(ORANGE, 0.45), 2)
        canvas.line(poses[-26:, -1], ORANGE, 2.4)
        pose = poses[-1]
        for link, colour in enumerate((BLUE, SKY)[: len(self._lengths)]):
            canvas.line(pose[link : link + 2], colour, 13 - 2 * link)
        for joint in pose[:-1]:
            canvas.disc(joint, INK, 8)
            canvas.disc(joint, WHITE, 3.5)
        canvas.disc(pose[-1], INK, 7 if len(self._lengths) == 2 else 12)
        if self._has_circle:
            canvas.disc(self._reference(seconds), GREEN, 4)
        for row, number in enumerate(self._driven):
            torque = track[f"applied{number + 1}"][index] if seconds else 0.0
            _draw_torque(canvas, pose[number], torque / self.p[f"limit{number + 1}"])
            canvas.text(f"τ{'₁₂'[number]} = {torque:+.1f} N·m", (16, 50 + 20 * row), RED)
        return seconds

    def _draw_ghost(self, canvas: Canvas, plan: Array) -> None:
        poses = self._joints(plan[:, 0], plan[:, -1])
        for pose in poses[:: -max(len(poses) // 4, 1)][:4]:
            canvas.line(pose, pale(PURPLE), 5)
        canvas.line(poses[:, -1], PURPLE, 1.5)
        self._legend(canvas, {"plan": PURPLE}, self._legend_end)

    def _joints(self, first: Array, second: Array) -> Array:
        """The pixels of the shoulder, any elbow, and the hand: (..., links + 1, 2)."""
        x, y = np.zeros((2, *np.shape(first), len(self._lengths) + 1))
        for link, (length, angle) in enumerate(
            zip(self._lengths, (first, first + second), strict=False)
        ):
            x[..., link + 1] = x[..., link] + length * np.cos(angle)
            y[..., link + 1] = y[..., link] + length * np.sin(angle)
        return self._pixels(x, y)

    def _reference(self, time: float | Array) -> Array:
        centre = (self.p["centre_x"], self.p["centre_y"])
        return self._pixels(*circle_motion(centre, self.p["radius"], time)[:2])


def _draw_torque(canvas: Canvas, joint: Array, fraction: float) -> None:
    """An arc about the joint, which makes three quarters of a turn at the limit."""
    if abs(fraction) > 0.005:
        angles = math.pi / 2 + min(max(fraction, -1.2), 1.2) * 1.5 * math.pi * _ARC
        canvas.arrow(joint + 22 * np.column_stack([np.cos(angles), -np.sin(angles)]), RED)
