"""The pictures of the basketball and the racquet."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from motorlearn.arrays import Array
from motorlearn.envs.basketball import Basketball
from motorlearn.envs.kernels.balls import (
    CYCLE_STEPS,
    FLOOR,
    GRAVITY,
    HOOP_HEIGHT,
    HOOP_RADIUS,
    fall_time,
    shot_scores,
)
from motorlearn.envs.racquet import RacquetBounce
from motorlearn.envs.rendering.canvas import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    RED,
    RULE,
    Canvas,
    pale,
)
from motorlearn.envs.rendering.scene import SIZE, Scene, Track, round_step

_TOP, _GROUND = 78, 436  # The rows of pixels between which balls are drawn


def _draw_ball(canvas: Canvas, centre: Array) -> None:
    x, y = centre
    if y < _TOP - 18:
        canvas.arrow(((x, _TOP), (x, _TOP - 18)), ORANGE)
    else:
        canvas.disc(centre, INK, 9.2)
        canvas.disc(centre, ORANGE, 8)


def _in_view(points: Array) -> Array:
    return np.where((points[:, 1:] < _TOP - 18) | (points[:, 1:] > _GROUND + 2), np.nan, points)


class ShotScene(Scene):
    """The hoop, the launch velocity, and the whole flight of the episode's one step."""

    def _prepare(self, canvas: Canvas, env: Basketball) -> None:
        self._fps: float = env.metadata["render_fps"]
        span = max(1.3 * self.p["farthest"] + 0.5, 7.0)
        scale = (SIZE - 70) / span
        self.origin, self.scale = (50, _GROUND + FLOOR * scale), (scale, scale)
        for x in np.arange(0, span, round_step(span, 8)):
            canvas.line(((50 + x * scale, _TOP), (50 + x * scale, _GROUND)), RULE, 1)
            canvas.text(f"{x:g} m", (50 + x * scale, _GROUND + 18), GREY, 13, align=0.5)
        canvas.line(((16, _GROUND), (SIZE - 16, _GROUND)), GREY, 2)
        canvas.line(self._pixels(0, [FLOOR, 0]), pale(BLUE), 6)
        self._legend(canvas, {"hoop": GREEN, "flight": ORANGE, "launch velocity": RED})

    def count(self, track: Track) -> int:
        if track["step"][-1] == 0:
            return 1
        return 1 + math.ceil(self._fps * fall_time(-FLOOR, track["velocity_y"][-1]))

    def _draw(self, canvas: Canvas, track: Track, index: int, plan: Array | None) -> float:
        distance, vx, vy = (track[name][-1] for name in ("distance", "velocity_x", "velocity_y"))
        self._draw_hoop(canvas, distance)
        seconds = min(index / self._fps, fall_time(-FLOOR, vy))
        times = np.linspace(0, seconds, index + 1)
        flight = self._pixels(vx * times, (vy - 0.5 * GRAVITY * times) * times)
        if index:
            canvas.line(_in_view(flight), ORANGE, 2.4)
            canvas.arrow((flight[0], flight[0] + (9 * vx, -9 * vy)), RED)
            speed, angle = math.hypot(vx, vy), math.degrees(math.atan2(vy, vx))
            canvas.text(f"{speed:.2f} m/s at {angle:.1f}°", (16, 50), RED)
            if shot_scores(distance, vx, vy) and seconds >= fall_time(-HOOP_HEIGHT, vy):
                canvas.text("scores", (SIZE - 16, 50), GREEN, 17, align=1)
            elif index == self.count(track) - 1:
                canvas.text("misses", (SIZE - 16, 50), GREY, 17, align=1)
        _draw_ball(canvas, flight[-1])
        return seconds

    def _draw_hoop(self, canvas: Canvas, distance: float) -> None:
        canvas.line(self._pixels(distance + HOOP_RADIUS, [FLOOR, HOOP_HEIGHT]), pale(GREY, 0.5), 4)
        for x in np.linspace(-HOOP_RADIUS, HOOP_RADIUS, 6):
            cord = self._pixels(
                [distance + x, distance + 0.55 * x], [HOOP_HEIGHT, HOOP_HEIGHT - 0.5]
            )
            canvas.line(cord, pale(GREEN, 0.45), 1.4)
        rim = [distance - HOOP_RADIUS, distance + HOOP_RADIUS]
        canvas.line(self._pixels(rim, HOOP_HEIGHT), GREEN, 5)


class BounceScene(Scene):
    """The ball and racquet, with their last cycles scrolling away to the left. Time is in steps."""

    _SHOWN = 3 * CYCLE_STEPS
    _WITHIN = np.linspace(0, 1, 5)

    def _prepare(self, canvas: Canvas, env: RacquetBounce) -> None:
        low, high = -self.p["stroke"] / 2 - 0.3, max(2.1, 1.3 * env.options["height"])
        scale = (_GROUND - _TOP) / (high - low)
        self.origin, self.scale = (420, _GROUND + low * scale), (350 / self._SHOWN, scale)
        unit = round_step(high - low, 6)
        for y in np.arange(math.ceil(low / unit), high / unit) * unit:
            canvas.line(self._pixels([-self._SHOWN, 10], y), RULE, 1)
            canvas.text(f"{y:g} m", self._pixels(-self._SHOWN - 1.5, y), GREY, 13, align=1)
        canvas.text("the last three cycles", (245, _GROUND + 18), GREY, 13, align=0.5)
        legend = {"mid-cycle": pale(GREEN, 0.6), "ball": ORANGE, "racquet": BLUE, "velocity": RED}
        self._legend(canvas, legend)

    def _draw(self, canvas: Canvas, track: Track, index: int, plan: Array | None) -> float:
        step = int(track["step"][index])
        for ago in range((step - CYCLE_STEPS // 2) % CYCLE_STEPS, self._SHOWN, CYCLE_STEPS):
            if ago <= step:
                x = self._pixels(-ago, 0)[0]
                canvas.line(((x, _TOP), (x, _GROUND)), pale(GREEN, 0.6), 1.5)
        self._draw_trails(canvas, track, np.arange(max(index - self._SHOWN, 0), index), step)
        x, y = self._pixels(0, track["racquet_height"][index])
        velocity = track["racquet_velocity"][index]
        # The heights are those of the ball's centre, so the racquet is drawn one radius lower.
        if _TOP - 18 < y < _GROUND + 10:
            canvas.line(((x - 28, y + 13), (x + 28, y + 13)), BLUE, 8)
            canvas.arrow(((x + 46, y + 13), (x + 46, y + 13 - 24 * velocity)), RED)
        canvas.text(f"racquet velocity {velocity:+.2f} m/s", (16, 50), RED)
        _draw_ball(canvas, self._pixels(0, track["ball_height"][index]))
        return float(step * self.p["dt"])

    def _draw_trails(self, canvas: Canvas, track: Track, rows: NDArray[Any], now: int) -> None:
        """The paths within the steps that start at ``rows``."""
        before, after = rows[:, None], rows[:, None] + 1
        x = (track["step"][before] - now + self._WITHIN).ravel()
        since, until = self._WITHIN * self.p["dt"], (1 - self._WITHIN) * self.p["dt"]
        racquet = track["racquet_height"][before] + track["racquet_velocity"][after] * since
        canvas.line(_in_view(self._pixels(x, racquet.ravel())), pale(BLUE, 0.7), 2)
        # The ball is on the higher of the parabolas that leave one state and reach the next.
        height, velocity = track["ball_height"], track["ball_velocity"]
        leaving = height[before] + (velocity[before] - 0.5 * GRAVITY * since) * since
        reaching = height[after] - (velocity[after] + 0.5 * GRAVITY * until) * until
        held = track["step"][before] < track["release_step"][before]
        ball = np.where(held, height[before], np.maximum(leaving, reaching))
        canvas.line(_in_view(self._pixels(x, ball.ravel())), ORANGE, 2.4)
