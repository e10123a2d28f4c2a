"""What every agent offers: ``learn``, ``predict`` and ``save``, as in Stable-Baselines3."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

import numpy as np

from motorlearn.agents.encoding import encoding_of, fix_statistics, observation_means
from motorlearn.agents.recipe import lasting_recipe
from motorlearn.agents.storage.archive import write_archive
from motorlearn.agents.usage import usage
from motorlearn.agents.world import Env, World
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
        needs_fixed_scales: Whether a wrapper's running statistics must stop for it to learn.
        changeable: The options that ``load_agent`` may change, or None for all.
    """

    Settings: ClassVar[type[Any]] = NoSettings
    needs_fixed_scales: ClassVar[bool] = False
    changeable: ClassVar[tuple[str, ...] | None] = ()

    def __init__(self, name: str, world: World, settings: Any, seed: int, env: Env | None) -> None:
        self.name = name
        self.world = world
        self.settings = settings
        self.seed = seed
        self.env = env
        self.num_timesteps = 0
        self._left_as: list[object] | None = None
        self.saved_encoding: Data = {}

    @classmethod
    def for_settings(cls, settings: Any) -> type["Agent"]:
        """The class that serves these settings."""
        return cls

    @property
    def encoding(self) -> Data:
        """What wrappers have made its observations mean. With no ``env``, what its file says."""
        return self.saved_encoding if self.env is None else encoding_of(self.env)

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
            raise ValueError(
                "This agent has no environment: pass env= to load_agent, or run the loop yourself "
                "with act and observe."
            )
        if callback is not None and not callable(callback):
            raise ValueError(f"callback must be a function of the agent, not {callback!r}.")
        resume, self._left_as = self._left_as == usage(self.env), None
        first, means = self.num_timesteps, {}
        if self.needs_fixed_scales:
            fix_statistics(self.env, self.name)
            means = observation_means(self.env)
        with one_thread(), Progress(transient=True, disable=not progress_bar) as bar:
            job = bar.add_task(f"Training {self.name}", total=steps)
            practice, used = self._practise(self.env, steps, resume), False
            while next(practice, "finished") is None:
                done = self.num_timesteps - first
                if means and done == 1:
                    self._check_means(means, observation_means(self.env))
                if progress_bar:
                    bar.update(job, completed=done)
                if callback is not None:
                    before, answer = usage(self.env), callback(self)
                    used = before != usage(self.env)
                    if answer is False or answer is np.False_:
                        break
                    if used and done < steps:
                        practice = self._practise(self.env, steps - done, resume=False)
        self._left_as = None if used else usage(self.env)
        return self

    def act(self, observation: Any) -> Any:
        """The next action of practice, in a loop of your own. ``observe`` must follow it."""
        raise ValueError(f"The {self.name} agent practises only through learn.")

    def observe(
        self,
        observation: Any,
        reward: float | None = None,
        terminated: bool = False,
        truncated: bool = False,
        info: Data | None = None,
    ) -> None:
        """Learn from what followed the last ``act``, given as ``env.step`` returns it."""
        raise ValueError(f"The {self.name} agent practises only through learn.")

    def wait(self) -> None:  # noqa: B027
        """Return once it has learned from every step so far, which only ``realtime`` puts off."""

    def abandon_episode(self) -> None:
        """Make the next ``learn`` or ``act`` start an episode, as after moving a robot by hand."""
        self._left_as = None

    def _check_means(self, before: Data, after: Data) -> None:
        for name in before:
            if before[name] != after[name]:
                raise ValueError(
                    f"{name}'s scale keeps moving, which would spoil {self.name}'s model: stop its "
                    "running mean, or leave it out. The agent scales its own data."
                )

    def save(self, path: PathLike) -> None:
        """Write the agent to one file, atomically. ``load_agent`` reads it."""
        write_archive(path, "agent", self.file_data())

    def export(self, path: PathLike) -> None:
        """Write its fast policy as an ONNX file, atomically, for use without motorlearn."""
        raise ValueError(
            f"This {self.name} agent has no fast policy to export. The agents that do are hyperbf, "
            "lwr and lagrangian, on arms and on environments with no description, and oracle on "
            "arms."
        )

    def diagnose(self) -> Any:
        """What it has found, how well it predicts, and the likeliest cause of any failure."""
        raise ValueError(
            f"This {self.name} agent learns no model of motion to diagnose, as hyperbf, lwr and "
            "lagrangian do on arms and on environments with no description."
        )

    def file_data(self) -> Data:
        """What its file holds."""
        fields = dataclasses.fields(self.settings)
        return {
            "name": self.name,
            "seed": self.seed,
            "num_timesteps": self.num_timesteps,
            "settings": {field.name: getattr(self.settings, field.name) for field in fields},
            "world": self.world.to_data(),
            "environment": None if self.env is None else lasting_recipe(self.env),
            "encoding": self.encoding,
            "learned": self.to_data(),
        }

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
