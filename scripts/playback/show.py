"""Recordings laid out side by side, and in sequence, on one clock."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import TypeAlias

import numpy as np

from motorlearn.envs.rendering.canvas import GREEN, GREY, INK, Canvas, Frame, blank, text_width
from motorlearn.scripts.playback.episode import Recording

# What one panel plays: a recording, or several one after another.
Panel: TypeAlias = Recording | Sequence[Recording]

MAX_PANELS = 24
PAUSE = 0.4  # Seconds for which a trial's last frame stays before the next trial
_CAPTION = 52  # Pixels
_MOST_ABREAST = 4


class _Reel:
    """One panel's recordings, and when each starts."""

    def __init__(self, recordings: Sequence[Recording], ghost: bool) -> None:
        self.recordings = recordings
        # Each trial's scene takes a megabyte, so only the present one is kept. Filming is slow.
        filmed = {k: each.frames() for k, each in enumerate(recordings) if each.replay is not None}
        self._frames = lru_cache(1)(lambda k: filmed.get(k) or recordings[k].frames(ghost))
        self.cell = lru_cache(1)(self._draw)  # A frame that is held is drawn once.
        sizes = [
            (len(each), each[0].shape[:2]) for each in map(self._frames, range(len(recordings)))
        ]
        self.counts, self.shapes = zip(*sizes, strict=True)
        self.returns = [np.append(0.0, np.cumsum(recording.rewards)) for recording in recordings]
        lengths = [
            count / recording.fps + round(PAUSE * recording.fps) / recording.fps
            for count, recording in zip(self.counts, recordings, strict=True)
        ]
        self.starts = list(accumulate(lengths[:-1], initial=0.0))
        self.duration = self.starts[-1] + self.counts[-1] / recordings[-1].fps

    def locate(self, seconds: float) -> tuple[int, int]:
        """The trial, and the frame of it, that are showing."""
        seconds += 1e-6  # A time that is on a frame's start, but for rounding, shows that frame.
        trial = bisect_right(self.starts, seconds) - 1
        index = int((seconds - self.starts[trial]) * self.recordings[trial].fps)
        return trial, min(index, self.counts[trial] - 1)

    def _draw(self, trial: int, index: int, width: int, height: int) -> Frame:
        recording, returns = self.recordings[trial], self.returns[trial]
        picture, canvas = self._frames(trial)[index], Canvas(blank(width, height))
        left = (width - picture.shape[1]) // 2
        canvas.frame[_CAPTION:][: len(picture), left : left + picture.shape[1]] = picture
        canvas.text(_fitted(recording.label, width - 32), (width / 2, 17), INK, 19, align=0.5)
        # A shot has many frames for its one step, and is paid at the last.
        share = index / max(self.counts[trial] - 1, 1)
        score = f"return {returns[int(share * (len(returns) - 1) + 1e-9)]:.4g}"
        won = share == 1 and recording.success
        at = (width / 2, 41)
        canvas.text(f"{score}, success" if won else score, at, GREEN if won else GREY, align=0.5)
        return canvas.frame


class Show:
    """Panels on one clock. A panel that ends early holds its last frame.

    Attributes:
        duration: In seconds.
        fps: The highest frame rate of any recording.
        starts: When the first panel's trials start.
    """

    def __init__(self, panels: Sequence[Panel], ghost: bool = True) -> None:
        lists = [[panel] if isinstance(panel, Recording) else panel for panel in panels]
        if not 1 <= len(lists) <= MAX_PANELS or not all(lists):
            raise ValueError(
                f"Playback needs 1 to {MAX_PANELS} panels, each with a recording, not {len(lists)} "
                f"panels with {sum(map(len, lists))} recordings in all."
            )
        self._reels = [_Reel(recordings, ghost) for recordings in lists]
        self.duration = max(reel.duration for reel in self._reels)
        self.fps = max(recording.fps for recordings in lists for recording in recordings)
        self.starts = self._reels[0].starts
        shapes = [shape for reel in self._reels for shape in reel.shapes]
        # Video codecs need even sizes.
        height, width = (2 * math.ceil(size / 2) for size in np.max(shapes, axis=0))
        self._cell = (max(width, 240), height + _CAPTION)
        rows = math.ceil(len(lists) / _MOST_ABREAST)
        self._abreast = math.ceil(len(lists) / rows)
        self.size = (self._abreast * self._cell[0], rows * self._cell[1])

    def draw(self, seconds: float) -> Frame:
        frame, (width, height) = blank(*self.size), self._cell
        for number, reel in enumerate(self._reels):
            row, column = divmod(number, self._abreast)
            cell = frame[row * height :, column * width :]
            cell[:height, :width] = reel.cell(*reel.locate(seconds), width, height)
        return frame


def _fitted(label: str, width: int) -> str:
    """``label`` on one line, with its middle left out if it is too wide."""
    text = whole = "".join(c if c.isprintable() else " " for c in label)
    kept = min(len(whole), 80) // 2
    while kept > 1 and (len(text) > 80 or text_width(text, 19) > width):
        kept -= max(kept // 8, 1)
        text = f"{whole[:kept]}…{whole[-kept:]}"
    return text
