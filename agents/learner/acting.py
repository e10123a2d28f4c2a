"""From an observation to an action: estimate the state, steer, add any noise, and keep it safe."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.agents.learner.controller import Controller, Situation, WarmStart
from motorlearn.agents.learner.safety import SafetyFilter
from motorlearn.agents.learner.spaces import ActionScale
from motorlearn.agents.learner.trust import gentle
from motorlearn.arrays import Array


@dataclass(frozen=True, eq=False)
class Actor:
    """Acts with this much ``noise``, as a share of the limits, if it has ``rng``.

    Attributes:
        trust: What the model has earned: see ``trust``.
    """

    actions: ActionScale
    trust: float
    noise: float
    rng: np.random.Generator | None

    def idle(self, space: StateSpace | None, first: Array, observation: Array) -> Any:
        """The action of an agent that knows nothing: that of the ``first`` observation, or none."""
        if space is not None:
            control = self._noisy(space, space.idle(space.states(first)))
            return self._action(space, control, space.states(observation))
        scaled = np.zeros(self.actions.size)
        if self.rng is not None and self.actions.choices is not None:
            scaled = self.actions.at_random(scaled, 1, self.rng)
        elif self.rng is not None:
            scaled = self.rng.normal(scaled, 2 * self.noise)
        return self.actions.unscaled(scaled[None])[0]

    def recall(
        self, controller: Controller, observation: Array, memory: WarmStart | None
    ) -> tuple[Any, WarmStart]:
        """``steer``, for a caller whose ``memory`` is all that there is of the episode."""
        estimator, space = controller.planning.belief.estimator, controller.planning.space
        if not estimator.remembers:
            return self.steer(controller, Situation.of(space, observation), memory)
        last = None
        if memory and memory.space.same(space) and space.step(observation) in (None, memory.step):
            last = memory.estimate
        if last and last.control is not None:
            estimate = estimator.update(last, last.control, observation)
        else:
            estimate = estimator.start(observation)
        now = Situation.of(space, observation, estimate.state)
        action, memory = self.steer(controller, now, memory)
        control = space.controls(self.actions.scaled(action), estimate.state)
        return action, memory._replace(estimate=estimate._replace(control=control))

    def steer(
        self, controller: Controller, now: Situation, memory: WarmStart | None
    ) -> tuple[Any, WarmStart]:
        """The action, and the memory for the next step."""
        planning, space = controller.planning, controller.planning.space
        control, memory = controller.steer(now, memory)
        if self.trust >= 1 and planning.guarded is None:
            return self._action(space, self._noisy(space, control), now.state), memory
        state = space.near(now.state, memory.plan.states[0])
        allowed = whole = planning.problem(state, now.context, now.step or 0)
        if self.actions.choices is None:
            allowed = gentle(whole, space.idle(planning.belief.starts[-1]), self.trust)
        control = self._noisy(space, control.clip(allowed.lower, allowed.upper))
        control = control.clip(whole.lower, whole.upper)
        if planning.guarded:
            guard = SafetyFilter(planning, whole, allowed, self.trust)
            safe = guard.safe_plan(control, memory.plan, memory.backup)
            control, memory = safe.controls[0], memory._replace(backup=safe.after(1))
        return self._action(space, control, state), memory

    def _noisy(self, space: StateSpace, control: Array) -> Array:
        if self.rng is None:
            return control
        if self.actions.choices is not None:
            return self.actions.at_random(control, self.noise, self.rng)
        return np.asarray(self.rng.normal(control, self.noise * space.limits))

    def _action(self, space: StateSpace, control: Array, state: Array) -> Any:
        return self.actions.unscaled(space.actions(control, state)[None])[0]
