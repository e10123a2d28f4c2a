"""Atkeson's arm controller: a learned inverse model, and a PD controller that teaches it."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

from motorlearn.agents.learner.description import check_bounds, described_space
from motorlearn.agents.learner.spaces import ActionScale, observation_bounds
from motorlearn.agents.learner.trial import Trial
from motorlearn.agents.models.local import LocalRegression
from motorlearn.agents.models.regressor import REGRESSORS, make_regressor
from motorlearn.agents.models.scaling import Scaling
from motorlearn.agents.planning.cost import whole_turns
from motorlearn.agents.stepwise import StepwiseAgent, Transition
from motorlearn.agents.world import Env, World
from motorlearn.arrays import Array, Data
from motorlearn.objective import Steps
from motorlearn.options import check_choice, check_count, check_number
from motorlearn.task import ArmTask

LOCAL_MODELS = {"nearest": 0, "linear": 1, "quadratic": 2}  # the paper's three, by degree


@dataclass(frozen=True)
class FeedforwardSettings:
    """The options of the ``feedforward`` agent.

    Attributes:
        regressor: The inverse model: a name, or any estimator with ``fit`` and ``predict``.
        stiffness: Each joint's proportional gain, in torque limits per radian.
        damping: Each joint's derivative gain, in torque limits per rad/s.
        capacity: How many of the latest steps the model is fitted on.
    """

    regressor: Any = "quadratic"
    stiffness: float = 2.5
    damping: float = 0.25
    capacity: int = 1000

    def __post_init__(self) -> None:
        if isinstance(self.regressor, str):
            check_choice("regressor", self.regressor, [*LOCAL_MODELS, *REGRESSORS])
        elif isinstance(self.regressor, type) or not all(
            hasattr(self.regressor, method) for method in ("fit", "predict")
        ):
            raise ValueError(f"regressor must be a name or an estimator, not {self.regressor!r}.")
        check_number("stiffness", self.stiffness, 0)
        check_number("damping", self.damping, 0)
        check_count("capacity", self.capacity, 1, 10**6)


class Movement(NamedTuple):
    """What to track in one context, and the torques that the model expects to do it."""

    context: Array
    reference: Array  # (horizon + 1, angles then speeds)
    torques: Array  # (horizon, driven joints)


class FeedforwardAgent(StepwiseAgent):
    """Tracks a reference with the torque of a learned inverse model plus that of a PD controller.

    The model maps angles, speeds and accelerations to torques. After each movement it is fitted to
    what the arm really did, and asked about what the arm should have done.

    Attributes:
        torque_errors: The RMS torque that the PD controller added in each finished movement.
    """

    Settings = FeedforwardSettings
    changeable = ("stiffness", "damping", "capacity")

    def __init__(self, name: str, world: World, settings: Any, seed: int, env: Env | None) -> None:
        super().__init__(name, world, settings, seed, env)
        self.space, self._actions = described_space(world), ActionScale(world.action_space)
        self._bounds = observation_bounds(world.observation_space)
        assert isinstance(world.task, ArmTask)
        self.task = task = world.task
        if "speed" not in task.observation:
            raise ValueError("The feedforward agent needs the speeds in its observations.")
        if not (len(task.driven) == task.joints and self.space.clock and self._is_tracking()):
            raise ValueError(
                "The feedforward agent needs a tracking task, such as the circle: every joint "
                "driven, a clock, and an objective that fixes the angles and speeds at every step."
            )
        self.torque_errors: list[float] = []
        self._new_rows: list[Array] = []  # angles, speeds, accelerations, torques
        self._fitted_on = np.empty((0, 4 * task.joints))
        self._models: list[Any] = []
        self._movement: Movement | None = None
        self._corrections: list[Array] = []

    @property
    def told(self) -> str:
        return "The task's objective, from which it reads the reference, but no dynamics."

    def to_data(self) -> Data:
        return {
            **super().to_data(),
            "torque_errors": self.torque_errors,
            "models": self._models,
            "fitted_on": self._fitted_on,
            "new_rows": np.array(self._new_rows),
            "movement": self._movement._asdict() if self._movement else None,
            "wraps": self.space.wraps,
        }

    def restore(self, data: Data) -> None:
        super().restore(data)
        self.torque_errors, self._new_rows = data["torque_errors"], list(data["new_rows"])
        self._models, self._fitted_on = data["models"], data["fitted_on"]
        self._movement = Movement(**data["movement"]) if data["movement"] else None
        self.space = replace(self.space, wraps=self.space.wraps | data.get("wraps", False))

    def _begin_trial(self, observation: Array) -> None:
        self._learn_rows()
        self._movement = self._movement_for(observation, self._movement)
        self._turned = self.space.states(observation)  # with the turns that it has made since
        self._trial, self._corrections = Trial([observation]), []

    def _explore(self, observation: Array) -> Any:
        assert self._movement is not None
        expected, correction = self._torques(observation, self._movement)
        self._corrections.append(correction)
        return self._action(expected + correction, observation)

    def _observe(self, transition: Transition) -> None:
        before, action, reward, after, terminated, truncated, _ = transition
        check_bounds(self.space, after, *self._bounds)
        self.space = space = self.space.with_wraps_seen(before, after)
        self._trial.record(scaled := self._actions.scaled(action), reward, after)
        state, sensed = space.states(before), space.entries[space.speeds]
        low, high = (bound[sensed] for bound in self._bounds)
        if ((low < after[sensed]) & (after[sensed] < high)).all():  # No torque explains a clip.
            self._turned = self._state(before, self._turned)
            states = np.array([self._turned, self._state(after, self._turned)])
            self._new_rows.append(np.append(self._inputs(states)[0], space.controls(scaled, state)))
        if terminated or truncated:
            self._trial.check_rewards(space, self.task)
            self.torque_errors.append(float(np.sqrt(np.mean(np.square(self._corrections)))))
            self._learn_rows()

    def _act(
        self, observation: Array, memory: Any, rng: np.random.Generator | None
    ) -> tuple[Any, Any]:
        movement = self._movement_for(observation, self._movement, memory)
        expected, correction = self._torques(observation, movement)
        return self._action(expected + correction, observation), movement

    def _state(self, observation: Array, near: Array) -> Array:
        """The angles and speeds. Angles that wrap take the turn that is nearest to ``near``."""
        state = self.space.states(observation)[: self.space.moving]
        return state - whole_turns(state - near[: len(state)], self.space.wraps)

    def _action(self, torque: Array, observation: Array) -> Any:
        return self._actions.unscaled(
            self.space.actions(torque, self.space.states(observation))[None]
        )[0]

    def _torques(self, observation: Array, movement: Movement) -> tuple[Array, Array]:
        """The model's torque and the PD controller's."""
        step, n = self.space.step(observation) or 0, self.task.joints
        wanted = movement.reference[step]
        error = wanted - self._state(observation, wanted)
        pull = self.settings.stiffness * error[:n] + self.settings.damping * error[n:]
        return movement.torques[step], self.space.limits * pull[list(self.task.driven)]

    def _inputs(self, states: Array) -> Array:
        """The model's inputs for each step between successive states."""
        n = self.task.joints
        angles = states[:-1, :n]
        if len(self.space.pairs):
            angles = np.hstack([np.cos(angles), np.sin(angles)])
        return np.hstack([angles, states[:-1, n:], np.diff(states[:, n:], axis=0) / self.task.dt])

    def _learn_rows(self) -> None:
        if self._new_rows:
            rows = np.array([*self._fitted_on, *self._new_rows])
            self._fit(rows[-int(self.settings.capacity) :])
            self._new_rows = []
            if self._movement:
                self._movement = self._planned(*self._movement[:2])

    def _fit(self, rows: Array) -> None:
        """One model for each joint, so that any single-output estimator will do."""
        n = self.task.joints
        models = self._models  # Local ones keep their metric, or start their search from it.
        if not (models and isinstance(models[0], LocalRegression)):
            models = [self._new_model(rows[:, :-n]) for _ in range(n)]
        for model, torques in zip(models, rows[:, -n:].T, strict=True):
            model.fit(np.ascontiguousarray(rows[:, :-n]), torques)
        self._models, self._fitted_on = models, rows

    def _new_model(self, inputs: Array) -> Any:
        chosen = self.settings.regressor
        if isinstance(chosen, str) and chosen in LOCAL_MODELS:
            local = LocalRegression(LOCAL_MODELS[chosen], warm_start=True)
            if chosen == "nearest":  # Its metric is fixed, as in the paper: by the first movement.
                local.set_params(neighbours=1, metric=Scaling.of(inputs).gain ** 2)
            return local
        model: Any = make_regressor(chosen)
        if getattr(model, "random_state", 0) is None:
            model.random_state = self.seed
        return model

    def _planned(self, context: Array, reference: Array) -> Movement:
        inputs, torques = self._inputs(reference), np.zeros((self.task.horizon, self.task.joints))
        for joint, model in enumerate(self._models):
            torques[:, joint] = np.ravel(model.predict(inputs))
        limits = self.space.limits
        return Movement(context, reference, np.clip(np.nan_to_num(torques), -limits, limits))

    def _movement_for(self, observation: Array, *known: Movement | None) -> Movement:
        context = self.space.context(observation)
        for movement in known:
            if movement and np.array_equal(movement.context, context):
                return movement
        return self._planned(context, self._reference(observation))

    def _reference(self, observation: Array) -> Array:
        """The states of least cost, followed step by step from the posture that the arm is in."""
        n, horizon = self.task.joints, self.task.horizon
        now, context = self.space.step(observation) or 0, self.space.context(observation)
        states = np.tile(self.space.states(observation)[: 2 * n], (horizon + 1, 1))
        for step in [*range(now, horizon), *range(now - 1, -1, -1)]:
            guess = states[step if step >= now else step + 2]
            states[step + 1] = self._best_state(guess, step, context).x
        # The objective says nothing of the start, so the reference is continued back to it.
        states[0] = (
            4 * (states[1] + states[3]) - 6 * states[2] - states[4] if horizon > 3 else states[1]
        )
        return states

    def _best_state(self, guess: Array, step: int, context: Array, max_nfev: int = 100) -> Any:
        torque = np.zeros((1, self.task.joints))

        def residuals(state: Array) -> Array:
            rows = np.hstack([state[None], torque]) if self.space.carries else state[None]
            steps = Steps(rows, torque, rows, np.array([step]), context)
            return self.task.objective(steps).ravel()

        return least_squares(residuals, guess, max_nfev=max_nfev)

    def _is_tracking(self) -> bool:
        """Whether the first step's residuals depend on every angle and speed."""
        guess = np.linspace(0.4, 1.1, 2 * self.task.joints)  # any posture that is not singular
        context = np.ones(self.task.observation.count("context"))
        slopes = self._best_state(guess, 0, context, max_nfev=1).jac
        return bool(np.linalg.matrix_rank(slopes, rtol=1e-6) == len(guess))
