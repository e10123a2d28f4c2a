"""Fitting a policy's network to plans, and to their feedback about them."""

import numpy as np

from motorlearn.agents.dynamics.rows import spread
from motorlearn.agents.learner.imagination import scattered
from motorlearn.agents.learner.planning import Planning
from motorlearn.agents.learner.teacher import Lesson
from motorlearn.agents.models.perceptron import Adam, Perceptron
from motorlearn.agents.planning.policy import NetworkPolicy
from motorlearn.arrays import Array

HIDDEN = (64, 64)
_EXAMPLES = 6000  # from each group of lessons
_ABOUT = (0.003, 0.08)  # the least and most of each entry's spread from an example to its plan
_MEMORY = 0.6  # the weight of an example, beside one of the next round
_BATCH, _RATE, _WARM_UP = 128, 4e-3, 30
_HUBER = 0.01  # A larger error pulls no harder, so where plans disagree the majority wins.
_FULL, _CHOSEN = 0.995, 0.8  # the targets for a limit and for a choice, as tanh never reaches 1


class Student:
    """A network, and the examples that it is fitted to. ``seen`` are some real observations."""

    def __init__(
        self, planning: Planning, seen: Array, lessons: list[Lesson], rng: np.random.Generator
    ) -> None:
        self.planning, self.rng = planning, rng
        self.rounds: list[tuple[Array, Array]] = []
        self.add(lessons)
        seen = np.vstack([seen, self.rounds[0][0]])
        self.mean = seen.mean(axis=0)
        # Rounding to single precision must not look like a change in a nearly constant entry.
        self.scale = np.maximum(spread(seen), 1e-3 * np.abs(self.mean))
        sizes = (seen.shape[1], *HIDDEN, len(planning.space.limits))
        self.adam = Adam(Perceptron.random(sizes, rng))

    def add(self, *groups: list[Lesson]) -> None:
        """Take a round of examples, as many from each group."""
        examples = [
            self._examples(lesson, _EXAMPLES // len(group) + 1)
            for group in groups
            for lesson in group
        ]
        seen, wanted = (np.vstack(part) for part in zip(*examples, strict=True))
        sound = np.isfinite(seen.sum(axis=1) + wanted.sum(axis=1))
        self.rounds.append((seen[sound], wanted[sound]))

    def fitted(self, updates: int) -> NetworkPolicy:
        """The policy after this many more steps of Adam, at a rate that falls to 0."""
        seen, wanted = (np.vstack(part) for part in zip(*self.rounds, strict=True))
        inputs = ((seen - self.mean) / self.scale).astype(np.float32)
        wanted = wanted.astype(np.float32)
        ages = np.repeat(np.arange(len(self.rounds))[::-1], [len(x) for x, _ in self.rounds])
        chances, network = _MEMORY**ages, self.adam.network
        batches = self.rng.choice(len(inputs), (updates, _BATCH), p=chances / chances.sum())
        for update, batch in enumerate(batches):
            outputs, tape = network.forward(inputs[batch])
            # Without tanh's own slope, a saturated output that is wrong is still corrected.
            errors = (np.tanh(outputs) - wanted[batch]).clip(-_HUBER, _HUBER)
            network.backward(tape, errors / np.float32(_BATCH))
            self.adam.step(_RATE * min((update + 1) / _WARM_UP, 1 - update / updates))
        return NetworkPolicy(network.copy(), self.mean, self.scale)

    def _examples(self, lesson: Lesson, count: int) -> tuple[Array, Array]:
        """Observations about a plan, and the scaled actions that its gains give there."""
        now, plan = lesson
        space, rng = self.planning.space, self.rng
        if space.deadline:
            at = rng.integers(len(plan.controls), size=count)
        else:  # A plan's later steps look too short a way ahead, and mostly repeat a balance.
            at = (max(len(plan.controls) // 2, 1) * rng.random(count) ** 1.5).astype(int)
        moves = scattered(self.planning.belief.scale, _ABOUT, count, rng)
        states = plan.states[at] + moves
        controls = plan.controls[at] + np.matvec(plan.gains[at], moves)
        seen = space.observations(states, now.context, (now.step or 0) + at)
        if self.planning.choices is not None:
            return seen, _CHOSEN * (2 * controls - 1)
        actions = space.actions(controls.clip(-space.limits, space.limits), states)
        return seen, actions.clip(-_FULL, _FULL)
