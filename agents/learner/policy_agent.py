"""Acting without planning: when an agent's fast policy is made, kept, used and exported."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any, Self

from motorlearn.agents.learner.spaces import ActionScale
from motorlearn.agents.planning.policy import NetworkPolicy
from motorlearn.agents.spaces import observation_rows
from motorlearn.agents.stepwise import StepwiseAgent
from motorlearn.agents.world import Env, World
from motorlearn.files import PathLike
from motorlearn.kernel import one_thread

VARIETY = 0.02  # the noise on an action that is not deterministic, as a share of its limits
_FEW = 32  # rows, on which BLAS keeps to one thread unasked. Asking takes as long as acting.


class NoPolicyError(ValueError):
    """No network of the observation alone can stand in for this agent's planning."""


class PolicyAgent(StepwiseAgent):
    """Keeps the policy that a subclass makes. With feedback="policy", ``predict`` uses it."""

    def __init__(self, name: str, world: World, settings: Any, seed: int, env: Env | None) -> None:
        super().__init__(name, world, settings, seed, env)
        self.actions = ActionScale(world.action_space)
        self._kept: tuple[int, NetworkPolicy | None] | None = None  # with the steps at its making
        if settings.feedback == "policy":
            self._refuse_limits()

    @abstractmethod
    def _make_policy(self) -> NetworkPolicy | None:
        """The policy for all that it now knows, or None while it knows nothing.

        It takes no step, and leaves ``rng`` alone. It may raise ``NoPolicyError``.
        """

    @property
    def policy(self) -> NetworkPolicy | None:
        """The fast policy, which is made when first needed after new steps."""
        if self._kept is None or self._kept[0] != self.num_timesteps:
            self._refuse_limits()
            with one_thread():
                self._kept = self.num_timesteps, self._make_policy()
        return self._kept[1]

    @property
    def _made_policy(self) -> NetworkPolicy | None:
        """The same, if it has been made already."""
        return self._kept[1] if self._kept and self._kept[0] == self.num_timesteps else None

    def learn(
        self,
        total_timesteps: int,
        callback: Callable[[Self], object] | None = None,
        progress_bar: bool = False,
    ) -> Self:
        super().learn(total_timesteps, callback, progress_bar)
        if self.settings.feedback == "policy":
            # More practice may yet remove the cause. Until then, predict and export name it.
            with suppress(NoPolicyError):
                _ = self.policy
        return self

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[Any, Any]:
        if self.settings.feedback != "policy" or (policy := self.policy) is None:
            return super().predict(observation, state, episode_start, deterministic)
        rows, batched = observation_rows(self.world.observation_space, observation)
        with one_thread() if len(rows) > _FEW else nullcontext():
            scaled: Any = policy(rows.reshape(-1, len(policy.mean)))
        if not deterministic:
            scaled = self._varied(scaled)
        actions = self._legal(self.actions.unscaled(scaled), len(rows))
        return actions if batched else actions[0], None

    def export(self, path: PathLike) -> None:
        from motorlearn.agents.export import check_export, write_onnx

        check_export(path)  # before the wait for a policy
        if (policy := self.policy) is None:
            raise ValueError(
                "This agent has practised too little to have a policy to export: call learn first."
            )
        write_onnx(path, policy, self.world, self.encoding)

    def _varied(self, scaled: Any) -> Any:
        rng = self._predict_rng
        if self.actions.choices is None:
            return rng.normal(scaled, VARIETY)
        swapped = rng.random(len(scaled)) < VARIETY
        scaled[swapped] = rng.random(scaled[swapped].shape)  # The highest is taken.
        return scaled

    def _refuse_limits(self) -> None:
        if self.settings.limits is not None:
            raise NoPolicyError(
                "A fast policy cannot keep within limits, as only planning checks each action "
                'against them. Use feedback="replan", or do without them by limits=None.'
            )
