"""The model-based agent for bouncing a ball on a racquet (thesis 5.4)."""

import dataclasses
from typing import Any

import numpy as np

from motorlearn.agents.batch import BatchAgent
from motorlearn.agents.racquet import thesis
from motorlearn.agents.racquet.description import DescriptionCheck
from motorlearn.agents.racquet.model import Bounce, Hits, drop_range, fit_bounce
from motorlearn.agents.racquet.plan import Racquet, best_profile, strike
from motorlearn.agents.stepwise import Transition
from motorlearn.agents.world import Env, World
from motorlearn.arrays import Array, Data
from motorlearn.options import check_choice
from motorlearn.task import CycleTask

_ENTRIES = ("phase", "racquet_height", "ball_height", "ball_velocity")
# Each as a share of the speed limit: the noise on practice strokes, and the direct rule's step.
_NOISE = {"bounce": 0.04, "expected_cost": 0.15, "direct": 0.0}
_NOISE_WITH_MODEL, _STEP = 0.004, 0.03


@dataclasses.dataclass(frozen=True)
class CycleSettings:
    """The options of ``hyperbf`` and ``lwr`` on cycle tasks.

    Attributes:
        method: "bounce" plans on a learned model of the ball's flight and rebound, and watches the
            ball if it can. The thesis's "expected_cost" (5.4.2) and "direct" (5.4.1) play blind.
    """

    method: str = "bounce"

    def __post_init__(self) -> None:
        check_choice("method", self.method, _NOISE)


class CycleAgent(BatchAgent):
    """Learns from the phase of each hit, and the racquet's own height and velocity then.

    Attributes:
        profile: The open-loop velocity in each step of a cycle, in m/s. It covers the stroke.
        bounce: The learned model of the ball, once the "bounce" method has one.
    """

    Settings = CycleSettings

    def __init__(self, name: str, world: World, settings: Any, seed: int, env: Env | None) -> None:
        super().__init__(name, world, settings, seed, env)
        assert isinstance(world.task, CycleTask)
        self.task = task = world.task
        if not set(_ENTRIES[:2]) <= set(task.observation) or self._bounds.shape != (1,):
            raise ValueError("A racquet needs one action, and to observe its phase and its height.")
        if self._bounds.low[0] != -self._bounds.high[0]:
            raise ValueError(f"A racquet's action must be centred on 0, unlike {self._bounds}.")
        self._columns = [task.observation.index(e) for e in _ENTRIES if e in task.observation]
        self._sees = len(self._columns) == len(_ENTRIES) and settings.method == "bounce"
        self._period = task.dt * task.cycle_steps
        self._steady = np.full(task.cycle_steps, min(task.stroke / self._period, task.speed_limit))
        self.profile = self._steady.copy()
        self.bounce: Bounce | None = None
        self._hits: list[list[float]] = []
        self._fitted = 0  # how many hits there were at the last fit
        self._planned = np.zeros(len(Bounce._fields) + 2)  # the beliefs behind the profile
        self._home = 0.0
        self._step = 0  # of the trial
        self._check = DescriptionCheck(task)
        self._doubts = False  # whether the trial sets the model aside

    @property
    def told(self) -> str:
        return (
            "The cycle's timing, the stroke, the speed limit, that hits should fall mid-cycle, and "
            "the phase of each hit."
        )

    @property
    def hits(self) -> Hits:
        """Every hit of practice."""
        return Hits(*np.reshape(self._hits, (-1, len(Hits._fields))).T)

    def _best_actions(self, observations: Array) -> Array:
        states, task = observations[:, self._columns].clip(-1e6, 1e6), self.task
        if self._sees and self.bounce is not None:
            velocities = np.empty(len(states))
            strike(
                self.bounce, Racquet.of(task, self._home), np.ascontiguousarray(states), velocities
            )
        else:
            steps = np.rint(states[:, 0] * task.cycle_steps).astype(np.int64)
            velocities = self.profile[steps % task.cycle_steps]
        return velocities * self._action_per_speed

    @property
    def _action_per_speed(self) -> float:
        return float(self._bounds.high[0]) / self.task.speed_limit

    def _begin_trial(self, observation: Array) -> None:
        self._step, self._home = 0, float(observation[self._columns[1]])
        # A poor model could lose every ball too soon to be corrected, where a steady stroke won't.
        rallied = len(self._hits) > 2 and self._hits[-3][0] == self._hits[-1][0] >= self.trials - 2
        self._doubts = self.bounce is not None and not rallied and self.trials % 2 == 0

    def _explore(self, observation: Array) -> Array:
        noise = _NOISE[self.settings.method] if self.bounce is None else _NOISE_WITH_MODEL
        action = self._best_actions(observation[None])
        if self._doubts:
            noise, action = _NOISE["bounce"], self._steady[:1] * self._action_per_speed
        return self.rng.normal(action, noise * self._bounds.high[0])

    def _observe(self, transition: Transition) -> None:
        cycle, tick = divmod(self._step, self.task.cycle_steps)
        self._step += 1
        phase = float(transition.info.get("hit_phase", np.nan))
        velocity = float(transition.action[0]) / self._action_per_speed
        self._check.add(transition, tick, velocity, phase)
        if hit := bool(np.isfinite(phase)):
            elapsed = phase * self._period - tick * self.task.dt
            height = float(transition.observation[self._columns[1]]) + velocity * elapsed
            self._hits.append(
                [self.trials, min(cycle + phase, cycle + 1 - 1e-12), height, velocity, 0]
            )
        if transition.terminated:
            self._blame(cycle, hit)
        if self.settings.method == "bounce" and hit:
            self._plan_on_bounce()
        elif self.settings.method == "expected_cost" and hit:
            self._plan_on_cost()

    def _blame(self, cycle: int, hit: bool) -> None:
        """Mark the hit that lost the ball: the first of two in a cycle, or else the last."""
        latest = [each for each in self._hits[-2:] if each[0] == self.trials]
        if not latest:
            return
        culprit = latest[0] if hit and latest[0][1] >= cycle else latest[-1]
        culprit[-1] = 1.0
        if self.settings.method == "direct":
            limit, too_short = self.task.speed_limit, culprit[1] >= cycle
            change = _STEP * limit * (1 if too_short else -1)
            self.profile = thesis.mirrored_step(self.profile, culprit[1] % 1, change, limit)

    def _plan_on_bounce(self) -> None:
        if len(self._hits) < (1.05 if self.bounce is None else 1.4) * self._fitted:
            return
        hits, self._fitted = self.hits, len(self._hits)
        self.bounce = fit_bounce(hits, self._period, self.name, self.bounce)
        if self.bounce is None or self._sees:
            return
        drops = drop_range(hits, self._period, self.bounce)
        # A tenth of a steady bounce's height matters about as much as 1% of the model.
        beliefs = np.append(self.bounce, drops / (-2.5 * self.bounce.curvature * self._period**2))
        if not np.allclose(beliefs, self._planned, rtol=0.01, atol=0.01):
            racquet, self._planned = Racquet.of(self.task, self._home), beliefs
            self.profile = best_profile(self.bounce, racquet, drops, self.rng)

    def _plan_on_cost(self) -> None:
        if len(self._hits) < 1.2 * self._fitted:
            return
        X, costs = thesis.hit_costs(self.hits)
        if len(X) >= thesis.FEWEST_COSTS:
            self._fitted = len(self._hits)
            # The model is trusted only among the velocities that have been tried.
            low, high = np.quantile(X[:, 1], [0.02, 0.98])
            cost = thesis.fit_cost(X, costs, self.name)
            self.profile = thesis.least_cost_profile(cost, self._steady, low, high)

    def to_data(self) -> Data:
        return {
            **super().to_data(),
            "hits": self.hits._asdict(),
            "profile": self.profile,
            "bounce": self.bounce and self.bounce._asdict(),
            "fitted": self._fitted,
            "planned": self._planned,
            "home": self._home,
        }

    def restore(self, data: Data) -> None:
        super().restore(data)
        self._hits = np.column_stack(Hits(**data["hits"])).tolist()
        self.profile, self._fitted, self._home = data["profile"], data["fitted"], data["home"]
        self._planned = data["planned"]
        self.bounce = data["bounce"] and Bounce(**data["bounce"])
