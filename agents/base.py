"""What every agent offers: ``learn``, ``predict`` and ``save``, as in Stable-Baselines3."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

import numpy as np

from motorlearn.agents.archive import write_archive
from motorlearn.agents.recipe import lasting_recipe
from motorlearn.agents.world import Env, World, layers
from motorlearn.arrays import Data
from motorlearn.files import PathLike
from motorlearn.kernel import one_thread
from motorlearn.options import check_count


@dataclasses.dataclass(frozen=True)
class NoSettings:
    """The settings of an agent that has no options."""


class Agent(ABC):
    """An agent. Make one with ``make_agent`` or ``load_agent``.

    Attributes:
        name: Its name in ``make_agent``. One class may serve several names.
        world: All that it is told.
        settings: An instance of its ``Settings``, the dataclass of its options.
        env: Where it practises. Only the learning loop touches it.
        num_timesteps: Every step that it has taken there.
    """

    Settings: ClassVar[type[Any]] = NoSettings

    def __init__(self, name: str, world: World, settings: Any, seed: int, env: Env | None) -> None:
        self.name = name
        self.world = world
        self.settings = settings
        self.seed = seed
        self.env = env
        self.num_timesteps = 0
        self._left_as: list[object] | None = None

    @property
    @abstractmethod
    def told(self) -> str:
        """One sentence on what this agent knows beyond the spaces and the rewards it earns."""

    @abstractmethod
    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[Any, Any]:
        """The action for one observation or a batch, and a ``state`` to pass to the next call.

        ``state`` is None, or a warm start for each row, which ``episode_start`` drops.
        This never learns.
        """

    def learn(
        self,
        total_timesteps: int,
        callback: Callable[[Self], object] | None = None,
        progress_bar: bool = False,
    ) -> Self:
        """Practise for exactly ``total_timesteps`` more steps.

        An unfinished episode carries on, unless something else has used the environment since.
        ``callback(agent)`` is called as steps are taken, and stops learning by returning False.
        If it uses the environment, a new episode starts.
        """
        from rich.progress import Progress

        steps = check_count("total_timesteps", total_timesteps)
        if self.env is None:
            raise ValueError("This agent has no environment: pass env= to load_agent.")
        if callback is not None and not callable(callback):
            raise ValueError(f"callback must be a function of the agent, not {callback!r}.")
        resume, self._left_as = self._left_as == _fingerprint(self.env), None
        first = self.num_timesteps
        with one_thread(), Progress(transient=True, disable=not progress_bar) as bar:
            job = bar.add_task(f"Training {self.name}", total=steps)
            practice, used = self._practise(self.env, steps, resume), False
            while next(practice, "finished") is None:
                done = self.num_timesteps - first
                if progress_bar:
                    bar.update(job, completed=done)
                if callback is not None:
                    before, answer = _fingerprint(self.env), callback(self)
                    used = before != _fingerprint(self.env)
                    if answer is False or answer is np.False_:
                        break
                    if used and done < steps:
                        practice = self._practise(self.env, steps - done, resume=False)
        self._left_as = None if used else _fingerprint(self.env)
        return self

    def save(self, path: PathLike) -> None:
        """Write the agent to one file, atomically. ``load_agent`` reads it."""
        fields = dataclasses.fields(self.settings)
        data = {
            "name": self.name,
            "seed": self.seed,
            "num_timesteps": self.num_timesteps,
            "settings": {field.name: getattr(self.settings, field.name) for field in fields},
            "world": self.world.to_data(),
            "environment": None if self.env is None else lasting_recipe(self.env),
            "learned": self.to_data(),
        }
        write_archive(path, "agent", data)

    @abstractmethod
    def _practise(self, env: Env, steps: int, resume: bool) -> Iterator[None]:
        """Take ``steps`` steps, counting them and yielding wherever it is safe to stop.

        Start with a reset unless ``resume`` is set.
        """

    @abstractmethod
    def to_data(self) -> Data:
        """Everything that the agent has learned."""

    @abstractmethod
    def restore(self, data: Data) -> None:
        """Take back what ``to_data`` gave."""


def _fingerprint(env: Env) -> list[object]:
    """The numbers that each layer holds, which a reset or a step by someone else would change."""
    marks: list[object] = [id(env)]
    for layer in layers(env):
        for value in vars(layer).values():
            if isinstance(value, np.random.Generator):
                marks.append(repr(value.bit_generator.state))
            elif isinstance(value, np.ndarray | np.generic):
                marks.append(value.tobytes())
            elif isinstance(value, int | float):
                marks.append(repr(value))
            elif isinstance(value, tuple | list):
                marks.append((len(value), repr(value[-64:])))
    return marks
