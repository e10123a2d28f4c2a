"""The agent that plans on the true dynamics: the ceiling in any comparison."""

import dataclasses
from typing import Any

import numpy as np

from motorlearn.agents.learner.belief import Belief, state_scale
from motorlearn.agents.learner.planning_agent import PlanningAgent
from motorlearn.agents.learner.settings import PlanningSettings
from motorlearn.agents.planning.dynamics import Form, KernelDynamics
from motorlearn.agents.planning.problem import Plan
from motorlearn.agents.stepwise import Transition
from motorlearn.agents.world import Env, World
from motorlearn.arrays import Array, Data


@dataclasses.dataclass(frozen=True)
class OracleSettings(PlanningSettings):
    restarts: int = 96


class Oracle(PlanningAgent):
    """Needs no practice, though a trial shows it whether to allow for disturbances."""

    Settings = OracleSettings

    def __init__(self, name: str, world: World, settings: Any, seed: int, env: Env | None) -> None:
        super().__init__(name, world, settings, seed, env)
        true_dynamics = getattr(env and env.unwrapped, "true_dynamics", None)
        if true_dynamics is None:
            raise ValueError("The oracle needs an environment (env=) that has true_dynamics().")
        self.dynamics = KernelDynamics(true_dynamics(), Form(carries_control=self.space.carries))
        self._believe()

    @property
    def told(self) -> str:
        return "The objective, what each observation entry means, and the true dynamics."

    def _believe(self, count: int | None = None) -> None:
        space = self.described
        assert space is not None
        states = np.zeros((1, len(space.entries)))
        self._use_belief(
            Belief(space, self.dynamics, state_scale(space, states), states, states), count
        )

    def _begin_trial(self, observation: Array) -> None:
        super()._begin_trial(observation)
        if self.nominal is None:
            self._search(observation, [])

    def _explore(self, observation: Array) -> Any:
        action, self._memory = self._act(observation, self._memory, None)
        return action

    def _observe(self, transition: Transition) -> None:
        super()._observe(transition)
        if transition.terminated or transition.truncated:
            self._thin()
            if not self.disturbed and self._notice_disturbances() and self.nominal:
                self._search(self._trial.observations[0], [self.nominal.plan])

    def _search(self, observation: Array, known: list[Plan]) -> None:
        planning, space = self.planning, self.space
        problem, target = planning.begin(space.states(observation), space.context(observation), 0)
        rng = np.random.default_rng(self.seed)
        self._adopt(
            problem, planning.search(problem, target, known, self.settings.restarts, rng)[0]
        )

    def restore(self, data: Data) -> None:
        super().restore(data)
        cache = data.get("cache") or {}
        self._believe(cache.get("rows"))
        self._prepare_feedback(cache)
