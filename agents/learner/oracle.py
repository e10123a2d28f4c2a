"""The agent that plans on the true dynamics: the ceiling in any comparison."""

import dataclasses
from typing import Any

import numpy as np

from motorlearn.agents.dynamics.calibration import calibrate_known
from motorlearn.agents.dynamics.hardware import Hardware
from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.agents.learner.belief import Belief, state_scale
from motorlearn.agents.learner.estimator import Noise
from motorlearn.agents.learner.planning_agent import PlanningAgent
from motorlearn.agents.learner.settings import PlanningSettings
from motorlearn.agents.planning.dynamics import Dynamics, KernelDynamics
from motorlearn.agents.planning.problem import Plan
from motorlearn.agents.stepwise import Transition
from motorlearn.agents.world import Env, World
from motorlearn.arrays import Array, Data


@dataclasses.dataclass(frozen=True)
class OracleSettings(PlanningSettings):
    restarts: int = 96


class Oracle(PlanningAgent):
    """Needs no practice, though a trial shows it any delay, lag, noise and disturbances."""

    Settings = OracleSettings

    def __init__(self, name: str, world: World, settings: Any, seed: int, env: Env | None) -> None:
        super().__init__(name, world, settings, seed, env)
        true_dynamics = getattr(env and env.unwrapped, "true_dynamics", None)
        if true_dynamics is None:
            raise ValueError("The oracle needs an environment (env=) that has true_dynamics().")
        self._physics = true_dynamics()
        self._believe(self.space)

    @property
    def told(self) -> str:
        return "The objective, what each observation entry means, and the true dynamics."

    @property
    def dynamics(self) -> Dynamics:
        return self.planning.belief.dynamics

    def _believe(self, space: StateSpace, count: int | None = None) -> None:
        mechanism = KernelDynamics(self._physics)
        dynamics = KernelDynamics(self._physics, drive=space.drive)
        # Imagined motion shows it how large the states and their costs get.
        rest, rng = np.zeros((1, space.width)), np.random.default_rng(0)
        controls = rng.uniform(-0.5, 0.5, (8, 10, len(space.limits))).repeat(5, axis=1)
        paths = np.nan_to_num(dynamics.simulate(rest, controls * space.limits))
        scale, landmarks = state_scale(space, np.concatenate(paths)), np.concatenate(paths[:, ::25])
        noise = Noise.of(space, self.rows.take(slice(count)), mechanism, scale)
        self._use_belief(
            Belief(space, dynamics, mechanism, scale, landmarks, rest, noise=noise), count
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
            earlier, disturbed = self.space, self.disturbed
            self._believe(calibrate_known(earlier, self.rows, self.planning.belief.mechanism))
            newly_disturbed = not disturbed and self._notice_disturbances()
            if self.nominal and (newly_disturbed or not self.space.hardware.ideal):
                known = [self.nominal.plan] * self.space.same(self.nominal.space)
                self._search(self._trial.observations[0], known)

    def _search(self, observation: Array, known: list[Plan]) -> None:
        planning, space = self.planning, self.space
        problem, target = planning.begin(space.states(observation), space.context(observation), 0)
        rng = np.random.default_rng(self.seed)
        self._adopt(
            problem, planning.search(problem, target, known, self.settings.restarts, rng)[0]
        )

    def to_data(self) -> Data:
        return super().to_data() | {"hardware": self.space.hardware.to_data()}

    def restore(self, data: Data) -> None:
        super().restore(data)
        cache = data.get("cache") or {}
        assert self.described is not None
        found = data.get("hardware")
        hardware = Hardware.from_data(found) if found else self.described.hardware
        self._believe(dataclasses.replace(self.described, hardware=hardware), cache.get("rows"))
        self._prepare_feedback(cache)
