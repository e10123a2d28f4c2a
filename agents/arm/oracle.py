"""The agent that plans on the true dynamics: the ceiling in any comparison."""

import dataclasses
from typing import Any

from motorlearn.agents.arm.controller import ArmController, PlanningSettings
from motorlearn.agents.arm.trial import Trial
from motorlearn.agents.planning.dynamics import Dynamics, Form, KernelDynamics
from motorlearn.agents.stepwise import Transition
from motorlearn.agents.world import Env, World
from motorlearn.arrays import Array


@dataclasses.dataclass(frozen=True)
class OracleSettings(PlanningSettings):
    restarts: int = 96


class OracleAgent(ArmController):
    """Needs no practice, though a trial shows it whether to allow for disturbances."""

    Settings = OracleSettings

    def __init__(self, name: str, world: World, settings: Any, seed: int, env: Env | None) -> None:
        super().__init__(name, world, settings, seed, env)
        true_dynamics = getattr(env and env.unwrapped, "true_dynamics", None)
        if true_dynamics is None:
            raise ValueError("The oracle needs an environment (env=) that has true_dynamics().")
        form = Form(carries_control=self.layout.carries_torque)
        self._dynamics = KernelDynamics(true_dynamics(), form)

    @property
    def told(self) -> str:
        return "The objective, what each observation entry means, and the true dynamics."

    @property
    def dynamics(self) -> Dynamics:
        return self._dynamics

    def _begin_trial(self, observation: Array) -> None:
        self._trial = Trial.begin(observation, self.layout)
        if self.intent is None:
            self._adopt(self._problem(observation, 0), self._join(observation).plan)

    def _explore(self, observation: Array) -> Array:
        action, self._trial.course = self._act(observation, self._trial.course, None)
        return action

    def _observe(self, transition: Transition) -> None:
        self._trial.record(transition, self.layout)
        if not (transition.terminated or transition.truncated):
            return
        self._trial.check_rewards(self.layout, self.env)
        if not self.disturbed:
            self._notice_disturbances(self._trial)
            if self.disturbed and self.intent:
                problem = self._problem(self._trial.first_observation, 0)
                plans = self._search(problem, [self.intent.plan], self._restarts, self.rng)
                self._adopt(problem, plans[0])
