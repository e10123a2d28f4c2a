"""Rendering a live environment."""

import numpy as np

from motorlearn.envs.kernels.blocks import Records, read_episode
from motorlearn.envs.rendering.arm_scene import ArmScene
from motorlearn.envs.rendering.ball_scenes import BounceScene, ShotScene
from motorlearn.envs.rendering.canvas import Frame
from motorlearn.envs.rendering.running_scene import RunningScene
from motorlearn.envs.rendering.scene import Scene
from motorlearn.envs.rendering.window import Window
from motorlearn.envs.single import MotorEnv

_SCENES: dict[str, type[Scene]] = {
    "arm": ArmScene,
    "shot": ShotScene,
    "cycle": BounceScene,
    "running": RunningScene,
}
_KEPT = 256  # States, which is more than any trail shows


def make_scene(env: MotorEnv) -> Scene:
    return _SCENES[env.task.kind](env)


class Viewer:
    """Keeps one episode's recent states, and draws them or shows them in a window."""

    def __init__(self, env: MotorEnv) -> None:
        self._scene, self._fps = make_scene(env), env.metadata["render_fps"]
        self._window = Window(self._scene.title) if env.render_mode == "human" else None
        self._track = np.zeros(0, env.state_type)

    def see(self, blocks: Records, episode: int) -> None:
        """Take note of the state after a step or a reset. A window shows what is new."""
        state = read_episode(blocks, self._track.dtype, episode)
        earlier = self._track[: np.searchsorted(self._track["step"], state["step"][0])][-_KEPT:]
        self._track = np.frombuffer(earlier.tobytes() + state.tobytes(), state.dtype)
        if self._window is not None:
            first = self._scene.count(earlier) if len(earlier) else 0
            for index in range(first, self._scene.count(self._track)):
                self._window.show(self._scene.draw(self._track, index), self._fps)

    def render(self) -> Frame | None:
        """The latest frame, unless a window has shown it."""
        if self._window is not None:
            return None
        return self._scene.draw(self._track, self._scene.count(self._track) - 1)

    def close(self) -> None:
        if self._window is not None:
            self._window.close()
