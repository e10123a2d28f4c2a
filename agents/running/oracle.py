"""The ceiling on the running machines: model-predictive control on the true dynamics."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from motorlearn.agents.planning.cost import LeastSquares
from motorlearn.agents.planning.dynamics import KernelDynamics
from motorlearn.agents.planning.ilqr import ILQR
from motorlearn.agents.planning.problem import Plan, Problem
from motorlearn.agents.planning.sampling import Sampling
from motorlearn.agents.running.base import RunningAgent
from motorlearn.agents.running.raibert import RaibertSettings, raibert_control
from motorlearn.agents.world import Env, World
from motorlearn.arrays import Array
from motorlearn.objective import Steps
from motorlearn.options import check_count

_ILQR, _SAMPLING = ILQR(tolerance=1e-3), Sampling(population=32)
_WARM_ITERATIONS, _FRESH_ITERATIONS, _GENERATIONS = 4, 12, 3
_RESTART_EVERY = 10  # Steps
_TUNED = RaibertSettings()
_RESTARTS = (_TUNED, RaibertSettings(0.12), RaibertSettings(0.24))  # Whose runs are the guesses
_NUDGE = 0.01  # In SI units, of each entry of the state and the control


@dataclass(frozen=True)
class RunningOracleSettings:
    """The options of ``oracle`` on a running machine.

    Attributes:
        horizon: Steps to plan ahead. By default 5 hops, or 50 steps of torque: about one hop.
    """

    horizon: int | None = None

    def __post_init__(self) -> None:
        if self.horizon is not None:
            object.__setattr__(self, "horizon", check_count("horizon", self.horizon, 1, 500))


class _SecantDynamics(KernelDynamics):
    """Slopes over wide differences. Contacts switch on a grid of time, so tangents miss them."""

    def linearise(self, states: Array, controls: Array) -> Array:
        points, n = np.hstack([states[: len(controls)], controls]), states.shape[1]
        nudges = _NUDGE * np.eye(points.shape[1])
        moved = np.concatenate([points[:, None] + nudges, points[:, None] - nudges])
        moved = moved.reshape(-1, len(nudges))
        after = self.simulate(moved[:, :n], moved[:, None, n:])[:, 1].reshape(2, len(points), -1, n)
        slopes = np.nan_to_num((after[0] - after[1]) / (2 * _NUDGE))  # A fall has no slope.
        return np.ascontiguousarray(slopes.transpose(0, 2, 1))


class _Memory(NamedTuple):
    step: int
    plan: Plan  # Made at that step
    expected: Array  # The state that its action should have led to


class RunningOracle(RunningAgent):
    """Replans at every step, for the speed that is now desired. It sees no later ones.

    A plan stops short of a fall, so the longest plan is the best, and then the cheapest.
    """

    Settings = RunningOracleSettings
    changeable = None
    needs = "a task of the kind 'arm' or a running machine"

    def __init__(self, name: str, world: World, settings: Any, seed: int, env: Env | None) -> None:
        super().__init__(name, world, settings, seed, env)
        self.dynamics = _SecantDynamics(env.unwrapped.true_dynamics())  # type: ignore[union-attr]
        self._limits = np.array(self.task.limits)
        self._horizon: int = settings.horizon or (5 if self.task.hops else 50)

    @property
    def told(self) -> str:
        return "The reward, what each observation entry means, and the true dynamics."

    def _act(
        self, observation: Array, memory: Any, rng: np.random.Generator | None
    ) -> tuple[Any, Any]:
        start, limits = self._state(observation, memory), self._limits
        cost = LeastSquares(self._residuals)
        problem = Problem(self.dynamics, cost, start, -limits, limits, context=observation[-1:])
        step = memory.step + 1 if memory else 0
        with np.errstate(all="ignore"):
            plan = self._search(problem, memory.plan.after(1) if memory else None, step)
        if not len(plan.controls):  # It has found no way to avoid a fall.
            return raibert_control(self.task, observation, _TUNED) / limits, None
        action = self._legal(plan.controls[0] / limits)
        return action, _Memory(step, plan, self._step(start, action * limits))

    def _state(self, observation: Array, memory: _Memory | None) -> Array:
        """What is observed, then what is hidden: as predicted, if the rest is, or else at rest."""
        seen, hidden = observation[:-1], np.zeros(len(self.task.hidden))
        if memory and np.allclose(memory.expected[: len(seen)], seen, atol=0.01):
            hidden = memory.expected[len(seen) :]
        return np.append(seen, hidden)

    def _residuals(self, steps: Steps) -> Array:
        """The speed error, and the posture that leaves the machine fit to go on after the plan."""
        after = dict(zip(self.task.observation[:-1], steps.next_state.T, strict=False))
        error = (after["speed"] - steps.context[0]) / self.task.tolerance
        pitch, pitch_rate = after["body_angle"], after["body_angle_rate"]
        if self.task.hops:
            # The cost levels off as the reward does, so that one hop may be given up to save many.
            return np.column_stack([error / np.sqrt(1 + error**2), pitch, 0.5 * pitch_rate])
        hip = after["foot_z"] + after["leg_length"] * np.cos(after["leg_angle"])
        # Speed changes only on the ground, so high hops are dear.
        bounce = after["foot_z_rate"] + after["leg_length_rate"]
        posture = (2 * pitch, 0.2 * pitch_rate, 0.5 * after["leg_angle"], 0.15 * bounce)
        effort = steps.control / self._limits * (0.15, 0.1)
        return np.column_stack([error, *posture, 3 * np.minimum(hip - 0.6, 0), effort])

    def _search(self, problem: Problem, last: Plan | None, step: int) -> Plan:
        plans = [] if last is None else [self._improve(problem, last, _WARM_ITERATIONS)]
        if step % _RESTART_EVERY == 0 or len(plans[0].controls) < self._horizon:
            for gains in _RESTARTS:
                guess = self._extend(problem, _no_plan(problem), gains)
                plans.append(self._improve(problem, guess, _FRESH_ITERATIONS))
        if self.task.hops:  # A few placements have many local optima, and are cheap to sample.
            plans.append(self._sample(problem, _best(plans), step))
        return _best(plans)

    def _sample(self, problem: Problem, plan: Plan, step: int) -> Plan:
        rng = np.random.default_rng([self.seed, step])
        controls = np.resize(plan.controls, (self._horizon, 1))
        parents = controls + rng.normal(0, 0.06, (64, *controls.shape))
        parents[0] = controls
        bred = _SAMPLING.evolve(problem, parents, _GENERATIONS, rng)[0]
        polished = _ILQR.solve(problem, bred, _WARM_ITERATIONS)
        return polished if math.isfinite(polished.cost) else plan

    def _improve(self, problem: Problem, plan: Plan, iterations: int) -> Plan:
        """Optimise a plan, drawn out as far towards the horizon as it can go without a fall."""
        plan = self._extend(problem, plan, _TUNED)
        while len(plan.controls):
            better = _ILQR.solve(problem, plan, iterations)
            if math.isfinite(better.cost):
                return better
            plan = plan.resized(len(plan.controls) // 2)
        return plan

    def _extend(self, problem: Problem, plan: Plan, gains: RaibertSettings) -> Plan:
        """Carry a plan on by Raibert's law, up to the horizon or the last step before a fall."""
        states, controls = list(plan.states), list(plan.controls)
        seen = len(self.task.observation) - 1
        while len(controls) < self._horizon:
            observation = np.append(states[-1][:seen], problem.context)
            control = raibert_control(self.task, observation, gains)
            if np.isnan(after := self._step(states[-1], control)).any():
                break
            states.append(after)
            controls.append(control)
        feedback = np.pad(plan.gains, ((0, len(controls) - len(plan.gains)), (0, 0), (0, 0)))
        return Plan(np.array(states), np.reshape(controls, feedback.shape[:2]), feedback, math.inf)

    def _step(self, state: Array, control: Array) -> Array:
        after: Array = self.dynamics.simulate(state, control[None, None])[0, 1]
        return after


def _best(plans: list[Plan]) -> Plan:
    return min(plans, key=lambda plan: (-len(plan.controls), plan.cost))


def _no_plan(problem: Problem) -> Plan:
    gains = np.empty((0, len(problem.lower), len(problem.start)))
    return Plan(problem.start[None], np.empty(gains.shape[:2]), gains, math.inf)
