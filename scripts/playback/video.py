"""Writing recordings as a GIF or an MP4, with no display."""

import math
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from imageio_ffmpeg import get_ffmpeg_exe

from motorlearn.envs.rendering.canvas import Frame
from motorlearn.files import PathLike, atomic_path
from motorlearn.options import check_choice, check_number
from motorlearn.scripts.playback.episode import Recording
from motorlearn.scripts.playback.show import Panel, Show

MAX_FPS = 50.0  # Browsers slow down any GIF that is faster.
MAX_SECONDS = 3600.0
_MP4 = ["-c:v", "libx264", "-preset", "veryfast", "-crf", "20", "-pix_fmt", "yuv420p"]


def check_video_path(path: PathLike) -> str:
    """Return the kind of video that ``path`` names."""
    return check_choice("kind of video", Path(path).suffix.lower(), [".gif", ".mp4"])


def write_video(
    panels: Recording | Sequence[Panel], path: PathLike, speed: float = 1.0, ghost: bool = True
) -> None:
    """Write panels side by side, at ``speed`` times real speed, replacing ``path`` atomically.

    A panel is a recording, or a list of them to play in sequence. ``ghost`` shows any plans.
    """
    kind, speed = check_video_path(path), check_number("speed", speed, 0.01, 100)
    show = Show([panels] if isinstance(panels, Recording) else panels, ghost)
    seconds, fps = show.duration / speed, min(show.fps * speed, MAX_FPS)
    if seconds > MAX_SECONDS:
        raise ValueError(f"The video would last {seconds:,.0f} s, and the limit is an hour.")
    times = np.arange(math.ceil(seconds * fps - 1e-6)) * speed / fps
    times[-1] = show.duration  # However fast it plays, it ends on the outcome.
    with atomic_path(path) as scratch, TemporaryDirectory() as folder:
        output = [*_MP4, "-movflags", "+faststart"]
        if kind == ".gif":
            # One palette, from a sample, lets frames stream through and be stored as differences.
            palette = str(Path(folder, "palette.png"))
            sample = map(show.draw, np.linspace(0, show.duration, 12))
            _encode(sample, show.size, fps, ["-vf", "palettegen", "-update", "1", palette])
            output = ["-i", palette, "-lavfi", "paletteuse=dither=none:diff_mode=rectangle"]
        _encode(map(show.draw, times), show.size, fps, [*output, f"file:{scratch}"])


def _encode(frames: Iterable[Frame], size: tuple[int, int], fps: float, output: list[str]) -> None:
    source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{size[0]}x{size[1]}", "-r", str(fps)]
    command = [get_ffmpeg_exe(), "-loglevel", "error", *source, "-i", "-", *output]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as ffmpeg:
        assert ffmpeg.stdin is not None
        with suppress(BrokenPipeError):  # It has failed, and says why below.
            for frame in frames:
                ffmpeg.stdin.write(frame.data)
        complaint = ffmpeg.communicate()[1].decode(errors="replace")
    if ffmpeg.returncode:
        raise OSError(f"The video could not be written: {' '.join(complaint.split())}")
