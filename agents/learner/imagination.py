"""Running a policy on the agent's model, from where the agent has been or might be."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from motorlearn.agents.dynamics.rows import Rows, spread
from motorlearn.agents.learner.controller import Situation
from motorlearn.agents.learner.planning import Planning
from motorlearn.agents.planning.policy import NetworkPolicy
from motorlearn.agents.planning.problem import Problem
from motorlearn.arrays import Array, Indices, Mask

_JOLTS = (0.01, 0.2)  # the least and most of each entry's spread by which a seen state is moved
_AT_REST = 0.25  # the share of those states whose speeds are taken away
_SCATTERED = 0.5  # rad. If starts differ by more, an angle may start anywhere.
_MARGIN = 1.0  # spreads beyond all states seen, within which the model is of some use
_NEIGHBOURS, _CANDIDATES = 10, 2000  # in judging how rare a situation is


class Situations(NamedTuple):
    """States, with the context and the index of the next step for each."""

    states: Array
    contexts: Array
    steps: Indices

    def one(self, index: int) -> Situation:
        return Situation(self.states[index], self.contexts[index], int(self.steps[index]))

    def take(self, which: slice | Indices) -> "Situations":
        return Situations._make(part[which] for part in self)

    def distinct(self) -> "Situations":
        """The same without repeats, which are many if episodes start alike."""
        return self.take(np.sort(np.unique(np.column_stack(self), axis=0, return_index=True)[1]))

    def mixed_with(self, others: "Situations") -> "Situations":
        """As many, of these and the ``others`` in turn, so that any first few hold both kinds."""
        pairs = (np.stack(pair, axis=1) for pair in zip(self, others, strict=True))
        return Situations._make(np.concatenate(each)[: len(self.steps)] for each in pairs)


class Rollouts(NamedTuple):
    """The states (runs, steps + 1, n) and controls (runs, steps, m) from some ``origins``."""

    origins: Situations
    states: Array
    controls: Array


@dataclass(frozen=True, eq=False)
class Imagination:
    """Draws situations, and runs policies from them.

    Attributes:
        rows: The agent's steps.
        starts: The first observations of its latest episodes.
        described: Whether the objective is, and so accepts only goals between those shown.
    """

    planning: Planning
    rows: Rows
    starts: Array
    described: bool
    rng: np.random.Generator

    @cached_property
    def seen(self) -> Situations:
        """The starts, and then the situation before each step."""
        space, observations = self.planning.space, np.vstack([self.starts, self.rows.before])
        steps = np.array([space.step(each) or 0 for each in observations])
        return Situations(space.states(observations), space.context(observations), steps)

    @cached_property
    def horizon(self) -> int:
        """The steps of a plan from the start of an episode."""
        return self.planning.steps(self.problem(self.seen.one(0)))

    def origins(self, count: int) -> Situations:
        """Situations like the starts that have been seen, and near any of the steps."""
        return self._beginnings(count).mixed_with(self._anywhere(count))

    def run(self, policy: NetworkPolicy, origins: Situations, steps: int) -> Rollouts:
        """What the model says would follow. Runs go on past any deadline or termination."""
        space, dynamics = self.planning.space, self.planning.belief.dynamics
        states, controls = [origins.states], []
        for ahead in range(steps):
            seen = space.observations(states[-1], origins.contexts, origins.steps + ahead)
            actions = np.nan_to_num(policy(seen)).astype(float)
            if self.planning.choices is None:
                controls.append(space.controls(actions, states[-1]))
            else:
                controls.append(self.planning.choices[actions.argmax(axis=1)])
            states.append(dynamics.simulate(states[-1], controls[-1][:, None])[:, 1])
        return Rollouts(origins, np.stack(states, axis=1), np.stack(controls, axis=1))

    def costs(self, runs: Rollouts) -> Array:
        """What the planner's objective charges for each run."""
        costs = []
        for index, controls in enumerate(runs.controls):
            problem = self.problem(runs.origins.one(index), len(controls))
            steps = self.planning.steps(problem)
            costs.append(problem.total(runs.states[index, : steps + 1], controls[:steps]))
        return np.array(costs)

    def problem(self, now: Situation, steps: int | None = None) -> Problem:
        return self.planning.problem(now.state, now.context, now.step or 0, steps)

    def visited(self, runs: Rollouts, count: int) -> Situations:
        """Some situations of these runs, from before any left what the model knows."""
        origins, states = runs.origins, runs.states[:, :-1]
        steps = origins.steps[:, None] + np.arange(states.shape[1])
        sound = self._familiar(states) & (steps < (self.planning.space.deadline or np.inf))
        sound[:, 0] = True
        which, ahead = np.nonzero(sound.cumprod(axis=1))
        situations = Situations(states[which, ahead], origins.contexts[which], steps[which, ahead])
        return self._rare(situations, count)

    def _beginnings(self, count: int) -> Situations:
        space, rng, known = self.planning.space, self.rng, self.seen.take(slice(len(self.starts)))
        deviations = space.near(known.states, known.states[0]).std(axis=0)
        states, contexts, steps = known.take(rng.integers(len(self.starts), size=count))
        states += deviations * rng.uniform(-1, 1, states.shape)
        for angle in np.flatnonzero(space.wraps & (deviations[: space.angles] > _SCATTERED)):
            states[:, angle] = rng.uniform(-np.pi, np.pi, count)
        for _ in range(2):  # Twice, so that goals fill the space between the lines.
            contexts = self._other_goals(contexts, known.contexts, 0.5)
        return Situations(states, contexts, steps)

    def _anywhere(self, count: int) -> Situations:
        space, rng = self.planning.space, self.rng
        states, contexts, steps = self._rare(self.seen, count)
        states += scattered(self.planning.belief.scale, _JOLTS, count, rng)
        if not space.deadline:  # An episode might as well start in any posture.
            states[rng.random(count) < _AT_REST, space.speeds] = 0
        return Situations(states, self._other_goals(contexts, self.seen.contexts, 0.15), steps)

    def _other_goals(self, contexts: Array, known: Array, reach: float) -> Array:
        """Each moves along the line to a ``known`` one, which keeps any linear ties of entries."""
        others = known[self.rng.integers(len(known), size=len(contexts))]
        shares = self.rng.uniform(0 if self.described else -reach, reach, (len(contexts), 1))
        return np.asarray(contexts + shares * (others - contexts))

    def _rare(self, situations: Situations, count: int) -> Situations:
        """Some of them, favouring those with few others near, as most may repeat a balance."""
        pool = situations.take(self.rng.permutation(len(situations.steps))[:_CANDIDATES])
        points = pool.states / self.planning.belief.scale
        points = np.hstack([points, pool.contexts / spread(self.seen.contexts)])
        gaps = KDTree(points).query(points, [min(_NEIGHBOURS, len(points))])[0][:, 0]
        chances = np.minimum(gaps, np.quantile(gaps, 0.8)) + 0.01
        return pool.take(self.rng.choice(len(points), count, p=chances / chances.sum()))

    def _familiar(self, states: Array) -> Mask:
        space, margin = self.planning.space, _MARGIN * self.planning.belief.scale
        low, high = self.seen.states.min(axis=0) - margin, self.seen.states.max(axis=0) + margin
        within = (low <= states) & (states <= high)
        within[..., : space.angles] |= space.wraps & np.isfinite(states[..., : space.angles])
        return np.asarray(within.all(axis=-1))


def scattered(
    scale: Array, sizes: tuple[float, float], count: int, rng: np.random.Generator
) -> Array:
    """Random moves of a state, whose shares of ``scale`` are log-uniform between the ``sizes``."""
    shares = np.exp(rng.uniform(np.log(sizes[0]), np.log(sizes[1]), (count, 1)))
    return np.asarray(shares * scale * rng.normal(size=(count, len(scale))))
