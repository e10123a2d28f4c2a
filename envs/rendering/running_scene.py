"""The picture of a running machine."""

import math

import numpy as np
from numpy.typing import ArrayLike

from motorlearn.arrays import Array
from motorlearn.envs.kernels.hopper import (
    BODY_CENTRE,
    SUBSTEP,
    TORQUE_SUBSTEPS,
    advance,
    centre_of_mass,
)
from motorlearn.envs.kernels.running import MOTION
from motorlearn.envs.rendering.canvas import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    RED,
    RULE,
    SKY,
    WHITE,
    Canvas,
    pale,
)
from motorlearn.envs.rendering.scene import SIZE, Scene, Track, round_step
from motorlearn.envs.running import RunningEnv

_FRAME = TORQUE_SUBSTEPS  # Substeps from one frame to the next
_SCALE, _GROUND = 108, 318  # Pixels a metre, and the ground's row
_HIGHEST = 2.0  # A centre of mass above this many metres shrinks the view.
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, SIZE - 20, 362, 458  # The chart of speeds
_COIL = np.linspace(0, 1, 14), np.array([0, *[-0.05, 0.05] * 6, 0])  # Along and across the spring


class RunningScene(Scene):
    """The machine, which the view follows, above a chart of its desired and actual speeds."""

    def _prepare(self, canvas: Canvas, env: RunningEnv) -> None:
        self._machine, self._hops = env.machine, env.task.hops
        self._shown = 12 if self._hops else 250  # Steps in the chart
        speeds = [-1, 2] if self.p["random_speeds"] else self.p["speeds"]
        self._range = (min(np.min(speeds), 0) - 0.5, max(np.max(speeds), 0) + 0.5)
        unit = round_step(self._range[1] - self._range[0], 4)
        for speed in np.arange(math.ceil(self._range[0] / unit), self._range[1] / unit) * unit:
            ends = self._charted(np.array([self._shown, 0]), np.full(2, speed))
            canvas.line(ends, RULE, 1)
            canvas.text(f"{speed:g} m/s", (_LEFT - 8, ends[0, 1]), GREY, 13, align=1)
        canvas.line(((0, _GROUND), (SIZE, _GROUND)), GREY, 2)
        self._legend(canvas, {"desired speed": GREEN, "speed": ORANGE})
        span = "the last 12 hops" if self._hops else "the last 5 s"
        canvas.text(span, (_RIGHT, SIZE - 18), GREY, 13, align=1)

    def count(self, track: Track) -> int:
        return 1 + math.ceil(float(track["substeps"][-1] - track["substeps"][0]) / _FRAME)

    def _draw(self, canvas: Canvas, track: Track, index: int, plan: Array | None) -> float:
        times = track["substeps"]
        now = min(times[0] + _FRAME * index, times[-1])
        row = int(np.searchsorted(times, now, "right")) - 1  # The last state that is not later
        motion = tuple(float(track[name][row]) for name in MOTION)
        if now > times[row]:  # A hop takes many frames, so run it again as far as this one.
            control = (float(track["control1"][row + 1]), 0.0)
            motion = advance(self._machine, motion, True, control, int(now - times[row]))[0]
        x, height, speed, _ = centre_of_mass(self._machine, motion)
        scale = _SCALE * _HIGHEST / max(height, _HIGHEST)
        self.origin, self.scale = (SIZE / 2 - scale * x, _GROUND), (scale, scale)
        self._draw_ground(canvas, x)
        self._draw_machine(canvas, *motion[:5])
        self._draw_chart(canvas, track, row)
        # A step is paid for the speed that was desired before it.
        desired = track["desired"][max(np.searchsorted(times, now) - 1, 0)]
        canvas.text(f"desired {desired:+.2f} m/s", (16, 50), GREEN)
        canvas.text(f"speed {speed:+.2f} m/s", (16, 70), ORANGE)
        if track["fallen"][row]:
            canvas.text("fallen", (SIZE - 16, 50), RED, 17, align=1)
        return float(now * SUBSTEP)

    def _draw_ground(self, canvas: Canvas, centre: float) -> None:
        reach = SIZE / 2 / self.scale[0] + 0.5
        unit = round_step(2 * reach, 6)
        for mark in range(math.ceil((centre - reach) / unit), math.ceil((centre + reach) / unit)):
            column = self._pixels(mark * unit, 0)[0]
            canvas.line(((column, _GROUND), (column, _GROUND + 8)), GREY, 1.5)
            canvas.text(f"{mark * unit:g} m", (column, _GROUND + 20), GREY, 13, align=0.5)

    def _draw_machine(
        self, canvas: Canvas, x: float, z: float, leg: float, body: float, length: float
    ) -> None:
        hip = x + length * math.sin(leg), z + length * math.cos(leg)
        shin = 0.5 * min(length, 0.8)
        canvas.line(self._place((x, z), leg, [0, shin], 0), SKY, 7)
        spring = self._place((x, z), leg, shin + (length - shin) * _COIL[0], _COIL[1])
        canvas.line(spring, GREY, 2)
        canvas.line(self._place(hip, body, [0, BODY_CENTRE], 0), pale(BLUE, 0.7), 8)
        canvas.line(self._place(hip, body, BODY_CENTRE, [-0.45, 0.45]), BLUE, 22)
        canvas.disc(self._pixels(*hip), INK, 7)
        canvas.disc(self._pixels(*hip), WHITE, 3)
        canvas.disc(self._pixels(x, z), RED if z < 0 else INK, 5)

    def _place(
        self, base: tuple[float, float], angle: float, along: ArrayLike, across: ArrayLike
    ) -> Array:
        """The pixels of points on a part that leans by ``angle`` from ``base``."""
        up, ahead = np.asarray(along), np.asarray(across)
        sin, cos = math.sin(angle), math.cos(angle)
        return self._pixels(base[0] + up * sin + ahead * cos, base[1] + up * cos - ahead * sin)

    def _draw_chart(self, canvas: Canvas, track: Track, row: int) -> None:
        recent = slice(max(row - self._shown, 0), row + 1)
        ago = track["step"][row] - track["step"][recent]
        speeds = centre_of_mass(self._machine, tuple(track[name][recent] for name in MOTION))[2]
        desired = np.repeat(track["desired"][recent][:-1], 2)  # Each holds until the next step.
        canvas.line(self._charted(np.repeat(ago, 2)[1:-1], desired), GREEN, 2.4)
        points = self._charted(ago, speeds)
        canvas.line(points, ORANGE, 2)
        for point in points if self._hops else points[-1:]:
            canvas.disc(point, ORANGE, 3.5)

    def _charted(self, ago: Array, speeds: Array) -> Array:
        columns = _RIGHT - (_RIGHT - _LEFT) * ago / self._shown
        return np.column_stack([columns, np.interp(speeds, self._range, (_BOTTOM, _TOP))])
