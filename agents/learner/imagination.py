"""Running a policy on the agent's model, from where the agent has been or might be."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.learner.controller import Situation
from motorlearn.agents.learner.planning import Planning
from motorlearn.agents.planning.policy import NetworkPolicy
from motorlearn.agents.planning.problem import Problem
from motorlearn.arrays import Array, Indices

_JOLT = 0.1  # of each entry's spread, by which a state that has been seen is moved
_BEYOND = 0.5  # of the way between two seen starts or goals, by which new ones may lie outside
_MARGIN = 1.0  # spreads beyond all states seen, within which the model is of some use


class Situations(NamedTuple):
    """States, with the context and the index of the next step for each."""

    states: Array
    contexts: Array
    steps: Indices

    def one(self, index: int) -> Situation:
        return Situation(self.states[index], self.contexts[index], int(self.steps[index]))


class Rollouts(NamedTuple):
    """The states (runs, steps + 1, n) and controls (runs, steps, m) from some ``origins``."""

    origins: Situations
    states: Array
    controls: Array


@dataclass(frozen=True, eq=False)
class Imagination:
    """Draws situations, and runs policies from them.

    Attributes:
        rows: The agent's own steps.
        starts: The first observations of its latest episodes.
        described: Whether the objective is, and so accepts only goals between those shown.
    """

    planning: Planning
    rows: Rows
    starts: Array
    described: bool

    @cached_property
    def seen(self) -> Situations:
        space, observations = self.planning.space, np.vstack([self.starts, self.rows.before])
        steps = np.array([space.step(each) or 0 for each in observations])
        return Situations(space.states(observations), space.context(observations), steps)

    def beginnings(self, count: int, rng: np.random.Generator) -> Situations:
        """Starts of episodes, like those that have been seen."""
        space, known = self.planning.space, len(self.starts)
        states = self.seen.states[rng.integers(known, size=count)]
        others = space.near(self.seen.states[rng.integers(known, size=count)], states)
        states += rng.uniform(-_BEYOND, _BEYOND, states.shape) * (others - states)
        return Situations(states, self._contexts(count, rng), np.full(count, self.seen.steps[0]))

    def anywhere(self, count: int, rng: np.random.Generator) -> Situations:
        """Situations near those of any step that has been seen."""
        chosen = rng.integers(len(self.seen.steps), size=count)
        states = self.seen.states[chosen]
        states += _JOLT * self.planning.belief.scale * rng.normal(size=states.shape)
        return Situations(states, self._contexts(count, rng), self.seen.steps[chosen])

    def run(self, policy: NetworkPolicy, origins: Situations, steps: int) -> Rollouts:
        """What the model says would follow. Runs go on past any deadline or termination."""
        space, dynamics = self.planning.space, self.planning.belief.dynamics
        states, controls = [origins.states], []
        for ahead in range(steps):
            seen = space.observations(states[-1], origins.contexts, origins.steps + ahead)
            actions = np.nan_to_num(policy(seen))
            if self.planning.choices is None:
                controls.append(space.controls(actions, states[-1]))
            else:
                controls.append(self.planning.choices[actions.argmax(axis=1)])
            states.append(dynamics.simulate(states[-1], controls[-1][:, None])[:, 1])
        return Rollouts(origins, np.stack(states, axis=1), np.stack(controls, axis=1))

    def costs(self, rollouts: Rollouts) -> Array:
        """What the planner's objective charges for each run."""
        costs = []
        for index, (states, controls) in enumerate(zip(*rollouts[1:], strict=True)):
            problem = self.problem(rollouts.origins.one(index), len(controls))
            steps = self.planning.steps(problem)
            costs.append(problem.total(states[: steps + 1], controls[:steps]))
        return np.array(costs)

    def problem(self, now: Situation, steps: int | None = None) -> Problem:
        return self.planning.problem(now.state, now.context, now.step or 0, steps)

    def visited(self, rollouts: Rollouts, count: int, rng: np.random.Generator) -> Situations:
        """Some situations of these runs, from before any left what the model knows."""
        origins, states = rollouts.origins, rollouts.states[:, :-1]
        steps = origins.steps[:, None] + np.arange(states.shape[1])
        sound = self._familiar(states) & (steps < (self.planning.space.deadline or np.inf))
        sound[:, 0] = True
        runs, ahead = np.nonzero(sound.cumprod(axis=1))
        # Early steps are favoured, since later ones mostly repeat a balance.
        chances = 1 / (ahead + 0.1 * states.shape[1])
        chosen = rng.choice(len(runs), count, p=chances / chances.sum())
        runs, ahead = runs[chosen], ahead[chosen]
        return Situations(states[runs, ahead], origins.contexts[runs], steps[runs, ahead])

    def _familiar(self, states: Array) -> Array:
        space, margin = self.planning.space, _MARGIN * self.planning.belief.scale
        low, high = self.seen.states.min(axis=0) - margin, self.seen.states.max(axis=0) + margin
        within = (low <= states) & (states <= high)
        within[..., : space.angles] |= space.wraps
        return np.asarray(within.all(axis=-1))

    def _contexts(self, count: int, rng: np.random.Generator) -> Array:
        """Goals on the lines through pairs of those seen, which keeps their linear ties."""
        first, second = self.seen.contexts[rng.integers(len(self.seen.steps), size=(2, count))]
        shares = rng.uniform(0 if self.described else -_BEYOND, 0.5, (count, 1))
        return np.asarray(first + shares * (second - first))
