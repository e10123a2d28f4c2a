"""The direct methods of thesis 5.2.1, which change their actions without modelling the outcome."""

import dataclasses
from typing import Any

import numpy as np

from motorlearn.agents.shot.base import BoxAgent
from motorlearn.agents.stepwise import Transition
from motorlearn.agents.world import Env, World
from motorlearn.arrays import Array, Data
from motorlearn.options import check_choice, check_count, check_number

MOST_ACTIONS = 10**6
_RANKED = 100  # the latest rewards among which a new one is ranked


class DirectAgent(BoxAgent):
    """What the direct methods share: a reinforcement from 0 to 1, and named fields to save."""

    _saved: tuple[str, ...]

    def __init__(self, name: str, world: World, settings: Any, seed: int, env: Env | None) -> None:
        super().__init__(name, world, settings, seed, env)
        self._recent = np.empty(0)
        self._start()

    def _start(self) -> None:
        """Set the saved fields to their values before any trial."""

    def _reinforcement(self, reward: float) -> float:
        """A hit or miss as it is, and any other reward by its rank, which needs no known scale."""
        if self._binary:
            return min(max(reward, 0.0), 1.0)
        self._recent = np.append(self._recent[1 - _RANKED :], reward)
        return float((self._recent < reward).mean() + (self._recent <= reward).mean()) / 2

    def to_data(self) -> Data:
        fields = {name.strip("_"): getattr(self, name) for name in ("_recent", *self._saved)}
        return {**super().to_data(), **fields}

    def restore(self, data: Data) -> None:
        super().restore(data)
        for name in ("_recent", *self._saved):
            setattr(self, name, data[name.strip("_")])


@dataclasses.dataclass(frozen=True)
class AutomatonSettings:
    """The options of ``automaton``.

    Attributes:
        scheme: The linear "reward_inaction" or "reward_penalty" (Narendra and Thathachar).
        bins: How many values each entry of the action can take.
        rate: The share of the probability that one trial can move.
    """

    scheme: str = "reward_inaction"
    bins: int = 20
    rate: float = 0.05

    def __post_init__(self) -> None:
        check_choice("scheme", self.scheme, ("reward_inaction", "reward_penalty"))
        object.__setattr__(self, "bins", check_count("bins", self.bins, 2, MOST_ACTIONS))
        check_number("rate", self.rate, 0, 1, above=True)


class AutomatonAgent(DirectAgent):
    """A learning automaton: a probability for each action of a grid. It ignores the context."""

    Settings = AutomatonSettings
    _saved = ("probabilities",)

    def _start(self) -> None:
        count = self.settings.bins**self.size
        if count > MOST_ACTIONS:
            raise ValueError(f"The grid would hold more than {MOST_ACTIONS:,} actions: lower bins.")
        self.probabilities = np.full(count, 1 / count)

    def _point(self, index: int) -> Array:
        bins = self.settings.bins
        cell = np.array(np.unravel_index(index, (bins,) * self.size), dtype=np.float64)
        point: Array = (2 * cell + 1) / bins - 1
        return point

    def _explore(self, observation: Array) -> Array:
        self._chosen = int(self.rng.choice(len(self.probabilities), p=self.probabilities))
        return self._to_action(self._point(self._chosen))

    def _observe(self, transition: Transition) -> None:
        p, chosen = self.probabilities, np.arange(len(self.probabilities)) == self._chosen
        success = self._reinforcement(transition.reward)
        change = success * (chosen - p)
        if self.settings.scheme == "reward_penalty":
            change += (1 - success) * (~chosen / (len(p) - 1) - p)
        p = np.maximum(p + self.settings.rate * change, 0.0)
        self.probabilities = p / p.sum()

    def _best_points(self, contexts: Array) -> Array:
        return np.tile(self._point(int(self.probabilities.argmax())), (len(contexts), 1))


@dataclasses.dataclass(frozen=True)
class SRVSettings:
    """The options of ``srv``.

    Attributes:
        rate: The learning rate of the mean action, in standard deviations of the search.
        critic_rate: That of the expected reinforcement.
        spread: The search's standard deviation when no reinforcement is expected, as a share of
            half the action's range.
    """

    rate: float = 0.5
    critic_rate: float = 0.05
    spread: float = 0.2

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            check_number(field.name, getattr(self, field.name), 0, 1, above=True)


class SRVAgent(DirectAgent):
    """Gullapalli's stochastic real-valued units, one for each entry of the action.

    The mean action and the expected reinforcement are linear in the standardised context, and the
    search narrows as the expected reinforcement rises.
    """

    Settings = SRVSettings
    _saved = ("_actor", "_critic", "_mean", "_variance")

    def _start(self) -> None:
        entries = self._context_size
        self._actor, self._critic = np.zeros((1 + entries, self.size)), np.zeros(1 + entries)
        self._actor[0] = self.rng.uniform(-0.5, 0.5, self.size)
        self._mean, self._variance = np.zeros(entries), np.zeros(entries)

    def _inputs(self, contexts: Array) -> Array:
        varies = self._variance > 0
        scaled = (contexts - self._mean) * varies / np.sqrt(np.where(varies, self._variance, 1.0))
        return np.column_stack([np.ones(len(contexts)), scaled.clip(-5, 5) / 2])

    def _explore(self, observation: Array) -> Array:
        count, offset = self.num_timesteps + 1, observation - self._mean
        self._mean = self._mean + offset / count
        self._variance += (offset * (observation - self._mean) - self._variance) / count
        inputs = self._inputs(observation[None])[0]
        # Hit rates stay far below 1, so they must narrow the search faster than ranks, which don't.
        doubt = np.clip(1 - inputs @ self._critic, 0, 1) ** (3 if self._binary else 1)
        spread = self.settings.spread * doubt
        self._step = spread * self.rng.normal(size=self.size)
        return self._to_action(inputs @ self._actor + self._step)

    def _observe(self, transition: Transition) -> None:
        inputs = self._inputs(transition.observation[None])[0]
        surprise = self._reinforcement(transition.reward) - inputs @ self._critic
        gain = surprise * inputs / (inputs @ inputs)
        self._actor = np.clip(self._actor + self.settings.rate * np.outer(gain, self._step), -1, 1)
        self._critic += self.settings.critic_rate * gain

    def _best_points(self, contexts: Array) -> Array:
        return self._inputs(contexts) @ self._actor


@dataclasses.dataclass(frozen=True)
class AnnealingSettings:
    """The options of ``annealing``.

    Attributes:
        repeats: The trials over which a proposed action's reward is averaged.
        temperature: At the start, in standard deviations of the latest rewards.
        step: A proposal's standard deviation at the start, as a share of half the action's range.
        cooling: The trials after which both have halved. They fall as 1 / (1 + trials / cooling).
    """

    repeats: int = 4
    temperature: float = 0.1
    step: float = 0.3
    cooling: float = 200.0

    def __post_init__(self) -> None:
        check_count("repeats", self.repeats, 1, 10**6)
        for name in ("temperature", "step", "cooling"):
            check_number(name, getattr(self, name), 0, above=True)


class AnnealingAgent(DirectAgent):
    """Simulated annealing by Metropolis's rule on mean rewards. It ignores the context.

    Each round tries the current action once more, so that a lucky one cannot hold its place, and
    then a proposal. Until two rewards differ there is nothing to climb, so it tries random actions.
    """

    Settings = AnnealingSettings
    _saved = ("_points", "_sums", "_counts", "_retried")

    def _start(self) -> None:
        # Each holds the current action's, then the proposal's.
        self._points, self._sums, self._counts = np.zeros((2, self.size)), np.zeros(2), np.zeros(2)
        self._retried = False

    @property
    def _heat(self) -> float:
        return float(1 / (1 + self.num_timesteps / self.settings.cooling))

    @property
    def _is_flat(self) -> bool:
        return not len(self._recent) or np.ptp(self._recent) == 0

    def _explore(self, observation: Array) -> Array:
        if self._is_flat and not (self._binary and self._recent.any()):
            self._points[0] = self.rng.uniform(-1, 1, self.size)
            self._sums[:], self._counts[:], self._retried = 0, 0, False
        elif self._retried and not self._counts[1]:
            step = self.settings.step * self._heat * self.rng.normal(size=self.size)
            self._points[1] = np.clip(self._points[0] + step, -1, 1)
        return self._to_action(self._points[int(self._retried)])

    def _observe(self, transition: Transition) -> None:
        self._recent = np.append(self._recent[1 - _RANKED :], transition.reward)
        self._sums[int(self._retried)] += transition.reward
        self._counts[int(self._retried)] += 1
        self._retried = True
        if self._counts[1] < self.settings.repeats:
            return
        current, proposed = self._sums / self._counts
        temperature = self.settings.temperature * self._heat * self._recent.std()
        if current - proposed <= temperature * self.rng.exponential():
            for field in (self._points, self._sums, self._counts):
                field[0] = field[1]
        self._sums[1], self._counts[1], self._retried = 0, 0, False

    def _best_points(self, contexts: Array) -> Array:
        return np.tile(self._points[0], (len(contexts), 1))
