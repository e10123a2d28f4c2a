"""Learning any environment: fit a model of it as the steps come in, and plan on that."""

import dataclasses
from typing import Any

import numpy as np

from motorlearn.agents.general.layout import Rows
from motorlearn.agents.general.model import WorldModel
from motorlearn.agents.general.pilot import Course, Pilot
from motorlearn.agents.general.spaces import observation_bounds
from motorlearn.agents.models.experience import Experience
from motorlearn.agents.models.features import sample
from motorlearn.agents.models.regressor import Regressor
from motorlearn.agents.stepwise import StepwiseAgent, Transition
from motorlearn.agents.world import Env, World
from motorlearn.arrays import Array, Data
from motorlearn.options import check_count, check_number

FIRST_FIT = 5  # steps
GROWTH = 0.15  # of the data, from one fit to the next
SURPRISE = 0.02  # A model that erred by this share of a spread may have hidden a better plan.


@dataclasses.dataclass(frozen=True)
class GeneralSettings:
    """
    Attributes:
        regressor: A regressor, or its name, to use in place of the agent's own.
        horizon: The steps that a plan looks ahead.
        discount: The weight of each further step's reward.
        exploration: The action noise at first, as a share of half the range, or the chance of a
            random discrete action. It fades with the steps.
        capacity: The most transitions that it keeps.
    """

    regressor: str | Regressor | None = None
    horizon: int = 100
    discount: float = 0.99
    exploration: float = 0.3
    capacity: int = 1000

    def __post_init__(self) -> None:
        check_count("horizon", self.horizon, 1, 2000)
        check_number("discount", self.discount, 0, 0.9999, above=True)
        check_number("exploration", self.exploration, 0, 1)
        check_count("capacity", self.capacity, 50, 100_000)


class GeneralAgent(StepwiseAgent):
    """Plans on learned dynamics, a learned or given reward, and learned endings.

    Attributes:
        experience: The transitions that it has kept. ``rows`` reads them.
        model: What it has fitted to them.
    """

    Settings = GeneralSettings

    def __init__(self, name: str, world: World, settings: Any, seed: int, env: Env | None) -> None:
        super().__init__(name, world, settings, seed, env)
        self.model = WorldModel(name, world, settings.regressor)
        size = len(observation_bounds(world.observation_space)[0])
        # Reward and termination are kept beside the control, so that rare ones count as uncrowded.
        self.experience = Experience(size, self.model.controls.size + 2, int(settings.capacity))
        self._time_limit = 0  # the longest episode that has been cut off
        self._trial_steps = 0
        self._choose_pilots()
        self._course: Course | None = None
        self._starts = np.empty((0, size))  # the first observations of the latest trials
        self._unfitted = 0
        self._surprise = 0.0

    @property
    def told(self) -> str:
        return (
            "The reward function."
            if self.world.reward
            else "Nothing beyond the spaces and the rewards that it earns."
        )

    @property
    def rows(self) -> Rows:
        before, middle, after = self.experience.transitions()
        return Rows(before, middle[:, :-2], after, middle[:, -2], middle[:, -1] > 0)

    def _act(
        self, observation: Array, memory: Any, rng: np.random.Generator | None
    ) -> tuple[Any, Any]:
        controls, control = self.model.controls, np.zeros(self.model.controls.size)
        if self.model.fitted:
            # A plan on another layout is in other coordinates.
            course = memory[1] if memory and memory[0].same(self.model.layout) else None
            control, course = self._pilot.steer(observation, course)
            memory = self.model.layout, course
        if rng is not None:
            control = controls.varied(control, 0.05, rng)
        return controls.actions(control[None])[0], memory

    def _begin_trial(self, observation: Array) -> None:
        self._course, self._trial_steps = None, 0
        self._starts = np.vstack([self._starts[-20:], observation])

    def _explore(self, observation: Array) -> Any:
        controls = self.model.controls
        if self.model.fitted:
            control, self._course = self._scout.steer(observation, self._course)
            noise = self.settings.exploration * (FIRST_FIT / self.num_timesteps) ** 0.5
            control = controls.varied(control, noise, self.rng)
        else:
            control = controls.random(self.rng)
        return controls.actions(control[None])[0]

    def _observe(self, transition: Transition) -> None:
        before, action, reward, after, terminated, truncated, _ = transition
        control = self.model.controls.control(action)
        self.experience.add(before, np.append(control, [reward, terminated]), after)
        self._unfitted += 1
        self._trial_steps += 1
        if truncated and self._trial_steps > self._time_limit:
            self._time_limit = self._trial_steps
            self._choose_pilots()
        if self.model.fitted:
            self._surprise = max(self._surprise, self.model.surprise(before, control, after))
        share = self._unfitted / len(self.experience)
        due = share >= GROWTH or ((terminated or truncated) and share >= GROWTH / 5)
        if len(self.experience) >= FIRST_FIT and due:
            self._refit()

    def _refit(self) -> None:
        model = self.model
        earlier = (model.layout, model.summary.flat) if model.fitted else None
        self.experience.thin()
        model.fit(self.rows, self._starts)
        if not (earlier and earlier[0].same(model.layout) and earlier[1] == model.summary.flat):
            self._course = None
        elif self._course:
            search = 0 if self._surprise > SURPRISE else self._course.search
            self._course = self._course._replace(refresh=0, search=search)
        self._unfitted, self._surprise = 0, 0.0
        self._choose_pilots()

    def _choose_pilots(self) -> None:
        """The pilot for doing its best, and the scout for practice."""
        horizon, discount = int(self.settings.horizon), self.settings.discount
        if limit := self._time_limit:  # On average, half of an episode is still to come.
            horizon, discount = min(horizon, limit), min(discount, limit / (limit + 2))
        self._scout = self._pilot = Pilot(self.model, horizon, discount, self.seed)
        # Practice is drawn to new states, until an ending or a given reward shows what matters.
        rows = self.rows
        unsure = self.world.reward is None and not rows.terminated.any()
        if self.model.fitted and (self.model.summary.flat or unsure):
            after = rows.after
            visited = self.model.layout.states(after[sample(len(after), 100)])
            self._scout = dataclasses.replace(self._pilot, visited=visited)

    def to_data(self) -> Data:
        return {
            **super().to_data(),
            "experience": self.experience.transitions(),
            "model": self.model.to_data(),
            "starts": self._starts,
            "unfitted": self._unfitted,
            "time_limit": self._time_limit,
        }

    def restore(self, data: Data) -> None:
        super().restore(data)
        self.experience.extend(*data["experience"])
        self.model.restore(data["model"])
        self._time_limit = data["time_limit"]
        self._starts, self._unfitted = data["starts"], data["unfitted"]
        self._choose_pilots()
