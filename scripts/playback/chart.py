"""The picture of an environment that draws nothing itself."""

import numpy as np

from motorlearn.arrays import Array
from motorlearn.envs.rendering.canvas import BLUE, GREY, INK, RULE, Canvas, Frame, blank, pale
from motorlearn.envs.rendering.scene import SIZE

_LEFT, _RIGHT, _TOP = 120, SIZE - 20, 40  # Pixels


class Chart:
    """Each trace against time, on a scale of its own, with its value at the present step."""

    def __init__(self, traces: dict[str, Array]) -> None:
        self._traces = traces
        values = np.nan_to_num(list(traces.values()), posinf=0, neginf=0)
        height = (SIZE - _TOP - 10) / len(values)
        self._middles = _TOP + height * (np.arange(len(values)) + 0.5)
        low, high = values.min(axis=1, keepdims=True), values.max(axis=1, keepdims=True)
        shares = (values - (low + high) / 2) / np.maximum(high - low, 1e-9)
        x, y = np.linspace(_LEFT, _RIGHT, values.shape[1]), self._middles[:, None]
        self._points = np.stack(np.broadcast_arrays(x, y - 0.8 * height * shares), axis=2)
        self._background = blank(SIZE, SIZE)
        canvas = Canvas(self._background)
        for name, middle, points in zip(traces, self._middles, self._points, strict=True):
            canvas.line(((16, middle - height / 2), (_RIGHT, middle - height / 2)), RULE, 1)
            canvas.line(points, pale(BLUE, 0.6), 1.6)
            canvas.text(name, (16, middle - 7), INK, 12)

    def draw(self, index: int) -> Frame:
        canvas = Canvas(self._background.copy())
        for row, values in enumerate(self._traces.values()):
            canvas.disc(self._points[row, index], BLUE, 4)
            canvas.text(f"{values[index]:.4g}", (16, self._middles[row] + 7), BLUE, 12)
        canvas.text(f"step {index:,}", (SIZE - 16, 22), GREY, 17, align=1)
        return canvas.frame
