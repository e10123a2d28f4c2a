"""Stable-Baselines3's networks and updates, fed with transitions as they come.

Its own ``learn`` stops only after whole rollouts, so it overshoots a budget: PPO takes 2,048 steps
when asked for 100. Here it is handed the transitions, and its ``train`` does all the learning.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib import TQC, CrossQ
from stable_baselines3 import PPO, SAC, TD3
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.logger import Logger

from motorlearn.agents.baselines.scaling import Scaler
from motorlearn.arrays import Data


class Batch(NamedTuple):
    """A step of each copy of an environment, before scaling. Actions are the network's own."""

    observations: Any
    actions: Any
    rewards: Any
    next_observations: Any  # where an episode ended, its last observation
    terminated: Any
    ended: Any


class Learner(ABC):
    """A model, and the transitions that it has yet to finish with."""

    model: Any

    def __init__(self, scaler: Scaler, settings: Any) -> None:
        self.scaler, self.settings = scaler, settings

    def _build(self, algorithm: Any, policy: Data, adam: Data, **options: Any) -> None:
        policy = policy | {"net_arch": list(self.settings.net_arch)}
        self.model = algorithm(
            "MlpPolicy",
            self.scaler,
            # Networks this small are faster on a CPU, and cheaper with a fused optimiser.
            device="cpu",
            policy_kwargs=policy | {"optimizer_kwargs": adam | {"fused": True}},
            **self._options("learning_rate", "gamma", "batch_size"),
            **options,
        )
        self.model.set_logger(Logger(None, []))
        self.model.policy.set_training_mode(False)

    def _options(self, *names: str) -> Data:
        return {name: getattr(self.settings, name) for name in names}

    def _inputs(self, observations: Any) -> torch.Tensor:
        return torch.as_tensor(self.scaler.normalize_obs(observations), dtype=torch.float32)

    def act(self, observations: Any, deterministic: bool) -> Any:
        with torch.no_grad():
            return self.model.policy._predict(self._inputs(observations), deterministic).numpy()

    @abstractmethod
    def explore(self, observations: Any, steps: int) -> Any:
        """Actions for practice, after this many steps."""

    @abstractmethod
    def observe(self, batch: Batch, steps: int) -> None:
        """Take in what came of the last ``explore``, which brings the count to ``steps``."""

    @abstractmethod
    def interrupt(self, copies: int) -> None:
        """Note that the episodes in the environment with this many copies were abandoned."""

    def to_data(self) -> Data:
        model = self.model
        optimizers = {
            name: _convert(optimizer.state_dict()["state"])
            for name, optimizer in self._optimizers().items()
        }
        weights = _convert(model.policy.state_dict())
        return {"weights": weights, "optimizers": optimizers, "updates": model._n_updates}

    def restore(self, data: Data) -> None:
        self.model.policy.load_state_dict(_convert(data["weights"]))
        self.model._n_updates = data["updates"]
        for name, optimizer in self._optimizers().items():
            state = _convert(data["optimizers"][name])
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})

    @abstractmethod
    def _optimizers(self) -> Data:
        """The optimisers by name."""


class OffPolicyLearner(Learner):
    """SAC, TD3, TQC or CrossQ."""

    _REPLAY = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")

    def __init__(self, name: str, scaler: Scaler, settings: Any) -> None:
        super().__init__(scaler, settings)
        options = self._options("buffer_size", "n_steps", *(() if name == "crossq" else ("tau",)))
        if name != "td3":
            options["ent_coef"] = f"auto_{settings.ent_coef}"
        adam = {"betas": (0.5, 0.999)} if name == "crossq" else {}  # as its authors set it
        algorithm = {"sac": SAC, "td3": TD3, "tqc": TQC, "crossq": CrossQ}[name]
        self._build(algorithm, {}, adam, **options)
        self._entropy = getattr(self.model, "log_ent_coef", None)

    def explore(self, observations: Any, steps: int) -> Any:
        shape = (len(observations), *self.model.action_space.shape)
        if steps < self.settings.learning_starts:
            return (2 * torch.rand(shape) - 1).numpy()
        actions = self.act(observations, deterministic=False)
        if noise := self.settings.action_noise:
            actions = np.clip(actions + noise * torch.randn(shape).numpy(), -1, 1)
        return actions

    def observe(self, batch: Batch, steps: int) -> None:
        settings = self.settings
        for before, action, reward, after, terminated, ended in zip(*batch, strict=True):
            info = {"TimeLimit.truncated": ended and not terminated}
            self.model.replay_buffer.add(before, after, action, reward, ended, [info])
        due = steps // settings.train_freq - (steps - len(batch.rewards)) // settings.train_freq
        if due and steps > settings.learning_starts:
            gradient_steps = due * settings.gradient_steps
            self.model.train(gradient_steps=gradient_steps, batch_size=settings.batch_size)
            self.model.policy.set_training_mode(False)

    def interrupt(self, copies: int) -> None:
        buffer = self.model.replay_buffer
        if buffer.size() and not buffer.dones[last := buffer.pos - 1]:
            buffer.dones[last] = buffer.timeouts[last] = True  # No sum of rewards spans the reset.

    def to_data(self) -> Data:
        buffer = self.model.replay_buffer
        return super().to_data() | {
            "log_entropy_weight": _convert(self._entropy),
            "replay": {name: getattr(buffer, name)[: buffer.size()] for name in self._REPLAY},
            "replay_position": buffer.pos,
        }

    def restore(self, data: Data) -> None:
        super().restore(data)
        if self._entropy is not None:
            self._entropy.data.copy_(_convert(data["log_entropy_weight"]))
        buffer, size = self.model.replay_buffer, len(data["replay"]["rewards"])
        for name in self._REPLAY:
            getattr(buffer, name)[:size] = data["replay"][name]
        buffer.pos, buffer.full = data["replay_position"], size == buffer.buffer_size
        self.interrupt(1)

    def _optimizers(self) -> Data:
        entropy = {} if self._entropy is None else {"entropy": self.model.ent_coef_optimizer}
        return {
            "actor": self.model.actor.optimizer,
            "critic": self.model.critic.optimizer,
        } | entropy


class OnPolicyLearner(Learner):
    """PPO. A rollout is made of stretches, each of consecutive steps of one environment."""

    _ROLLOUT = ("observations", "actions", "values", "log_probs", "advantages", "returns")

    def __init__(self, scaler: Scaler, settings: Any) -> None:
        super().__init__(scaler, settings)
        options = self._options("n_epochs", "gae_lambda", "ent_coef")
        policy = self._options("log_std_init")
        # `n_steps` sizes a buffer that we replace.
        self._build(PPO, policy, {"eps": 1e-5}, n_steps=settings.batch_size, **options)
        self._open: dict[int, list[tuple[Any, ...]]] = defaultdict(list)  # by number of copies
        self._closed: list[Data] = []
        self._held = 0

    def explore(self, observations: Any, steps: int) -> Any:
        self._seen = self._inputs(observations)
        return self.act(observations, deterministic=False)

    def observe(self, batch: Batch, steps: int) -> None:
        rewards = self.scaler.normalize_reward(batch.rewards)
        after = self._inputs(batch.next_observations)
        step = (self._seen, batch.actions, rewards, after, batch.terminated, batch.ended)
        self._open[len(rewards)].append(step)
        self._held += len(rewards)
        if self._held >= self.settings.rollout_steps:
            self.model.rollout_buffer = buffer = self._buffer(self._held, 1)
            for name, values in self._rollout().items():
                getattr(buffer, name)[:, 0] = values
            buffer.full = True
            self.model.lr_schedule = lambda _: self._learning_rate(steps)
            self.model.train()
            self.model.policy.set_training_mode(False)
            self._open, self._closed, self._held = defaultdict(list), [], 0

    def _learning_rate(self, steps: int) -> float:
        """It falls with the steps taken, since ``learn`` may be called again: no end is known."""
        halving = self.settings.halving_steps
        return float(self.settings.learning_rate / 2 ** min(halving and steps / halving, 5))

    def interrupt(self, copies: int) -> None:
        if stretch := self._open.pop(copies, None):
            self._closed.append(self._score(stretch))

    def _rollout(self) -> Data:
        parts = self._closed + [self._score(stretch) for stretch in self._open.values()]
        return {name: np.concatenate([part[name] for part in parts]) for name in self._ROLLOUT}

    def _score(self, stretch: list[tuple[Any, ...]]) -> Data:
        """A stretch's values and advantages, one row for each transition."""
        seen, actions, rewards, after, terminated, ended = map(np.stack, zip(*stretch, strict=True))
        shape, policy = rewards.shape, self.model.policy
        buffer = self._buffer(*shape)
        buffer.observations[:], buffer.actions[:] = seen, actions.reshape(*shape, -1)
        with torch.no_grad():
            values, log_probs, _ = policy.evaluate_actions(_flat(seen), _flat(actions))
            next_values = policy.predict_values(_flat(after)).reshape(shape)
        buffer.values[:], buffer.log_probs[:] = values.reshape(shape), log_probs.reshape(shape)
        # An episode that was cut off would have gone on earning.
        buffer.rewards[:] = rewards + buffer.gamma * next_values.numpy() * (ended & ~terminated)
        buffer.episode_starts[1:] = ended[:-1]
        buffer.compute_returns_and_advantage(next_values[-1], ended[-1])
        return {name: np.concatenate(getattr(buffer, name)) for name in self._ROLLOUT}

    def _buffer(self, steps: int, copies: int) -> RolloutBuffer:
        model, options = self.model, self._options("gamma", "gae_lambda")
        return RolloutBuffer(
            steps, model.observation_space, model.action_space, "cpu", n_envs=copies, **options
        )

    def to_data(self) -> Data:
        return super().to_data() | {"rollout": self._rollout() if self._held else None}

    def restore(self, data: Data) -> None:
        super().restore(data)
        if data["rollout"] is not None:
            self._closed, self._held = [data["rollout"]], len(data["rollout"]["values"])

    def _optimizers(self) -> Data:
        return {"policy": self.model.policy.optimizer}


def make_learner(name: str, scaler: Scaler, settings: Any) -> Learner:
    space = scaler.action_space
    if name == "ppo" and isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete):
        return OnPolicyLearner(scaler, settings)
    if not isinstance(space, spaces.Box):
        raise ValueError(f"The {name} agent cannot act in the space {space}.")
    return OffPolicyLearner(name, scaler, settings)


def _flat(steps: Any) -> torch.Tensor:
    return torch.as_tensor(steps).flatten(0, 1)


def _convert(value: Any) -> Any:
    """Tensors into arrays and arrays into tensors, through nested dictionaries."""
    if isinstance(value, dict):
        return {key: _convert(item) for key, item in value.items()}
    if isinstance(value, torch.Tensor):
        return value.detach().numpy().copy()
    return torch.tensor(value) if isinstance(value, np.ndarray) else value
