"""The baselines' options, and their defaults for each kind of task."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from motorlearn.options import check_count, check_flag, check_names, check_number


@dataclass(frozen=True)
class BaselineSettings:
    """Options, named as in Stable-Baselines3. One left as None takes the default for the task.

    Attributes:
        learning_rate: Adam's step size.
        gamma: The discount.
        batch_size: Transitions in each gradient step.
        net_arch: The width of each hidden layer, in the actor and in each critic.
        n_envs: Copies to practise on at once, if the environment has a native vector form.
        normalize_observations: Whether to scale them by their running mean and deviation.
        normalize_rewards: Whether to divide them by the running deviation of the return.
        squash_rewards: Whether huge rewards grow only as their square root, in learning.
        rollout_steps: PPO's steps between updates, over all copies.
        halving_steps: Steps in which PPO's learning rate halves, up to five times; 0 for never.
        n_epochs: PPO's passes over each rollout.
        gae_lambda: PPO's trade of bias for variance in its advantages.
        log_std_init: The logarithm of PPO's first action noise, for actions from -1 to 1.
        buffer_size: The most transitions that an off-policy agent remembers.
        learning_starts: Its random steps before the first update.
        train_freq: Its steps between updates, over all copies.
        gradient_steps: Its gradient steps in each update.
        n_steps: The rewards that its targets add up before they bootstrap. Over 1 needs one copy.
        tau: How far its target networks move in each gradient step.
        ent_coef: The weight of entropy: fixed in PPO; in SAC, TQC and CrossQ, where tuning starts.
        action_noise: The deviation of TD3's exploration, for actions from -1 to 1.
    """

    learning_rate: float | None = None
    gamma: float | None = None
    batch_size: int | None = None
    net_arch: tuple[int, ...] | None = None
    n_envs: int | None = None
    normalize_observations: bool | None = None
    normalize_rewards: bool | None = None
    squash_rewards: bool | None = None
    rollout_steps: int | None = None
    halving_steps: int | None = None
    n_epochs: int | None = None
    gae_lambda: float | None = None
    log_std_init: float | None = None
    buffer_size: int | None = None
    learning_starts: int | None = None
    train_freq: int | None = None
    gradient_steps: int | None = None
    n_steps: int | None = None
    tau: float | None = None
    ent_coef: float | None = None
    action_noise: float | None = None


_COUNTS = {
    "batch_size": (2, 10**6),
    "n_envs": (1, 65_536),
    "rollout_steps": (2, 10**7),
    "halving_steps": (0, 10**12),
    "n_epochs": (1, 1000),
    "buffer_size": (1, 10**8),
    "learning_starts": (0, 10**12),
    "train_freq": (1, 10**7),
    "gradient_steps": (1, 10**7),
    "n_steps": (1, 1000),
}
_NUMBERS = {
    "learning_rate": (1e-12, 1),
    "gamma": (0, 1),
    "gae_lambda": (0, 1),
    "log_std_init": (-20, 2),
    "tau": (1e-12, 1),
    "ent_coef": (0, 1000),
    "action_noise": (0, 10),
}

# On a task with no description: Stable-Baselines3's own, at its zoo's off-policy learning rate.
_SHARED = {"gamma": 0.99, "n_envs": 1, "normalize_observations": True, "squash_rewards": False}
_OFF_POLICY = _SHARED | {
    "learning_rate": 1e-3,
    "batch_size": 256,
    "net_arch": (256, 256),
    "normalize_rewards": False,
    "buffer_size": 1_000_000,
    "learning_starts": 100,
    "train_freq": 1,
    "gradient_steps": 1,
    "n_steps": 1,
}
_PPO = _SHARED | {
    "learning_rate": 3e-4,
    "batch_size": 64,
    "net_arch": (64, 64),
    "normalize_rewards": True,
    "rollout_steps": 2048,
    "halving_steps": 0,
    "n_epochs": 10,
    "gae_lambda": 0.95,
    "log_std_init": 0.0,
    "ent_coef": 0.0,
}
_BY_AGENT: dict[str, dict[str, Any]] = {
    "sac": _OFF_POLICY | {"tau": 0.005, "ent_coef": 1.0},
    "tqc": _OFF_POLICY | {"tau": 0.005, "ent_coef": 1.0},
    "td3": _OFF_POLICY | {"tau": 0.005, "action_noise": 0.1},
    "crossq": _OFF_POLICY | {"ent_coef": 1.0},
    "ppo": _PPO,
}

# On a described task: where `motorlearn benchmark baseline_search` starts, and what it chose.
SEARCH_STARTS: dict[str, dict[str, Any]] = {
    "sac": {"net_arch": (64, 64), "tau": 0.1, "ent_coef": 0.1, "n_steps": 5}
    | {"train_freq": 8, "gradient_steps": 4, "learning_starts": 500},
    "ppo": {"learning_rate": 1e-3, "batch_size": 256, "log_std_init": -0.5, "n_envs": 16},
}
_CHOSEN: dict[tuple[str, str], dict[str, Any]] = {
    ("sac", "arm"): {"learning_rate": 3e-3, "ent_coef": 0.003}
    | {"squash_rewards": True, "normalize_rewards": True},
    ("sac", "shot"): {"n_envs": 8, "n_steps": 1},
    ("sac", "cycle"): {"learning_rate": 3e-3},
    ("ppo", "arm"): {"learning_rate": 3e-3, "halving_steps": 100_000, "squash_rewards": True},
    ("ppo", "shot"): {"rollout_steps": 256},
    ("ppo", "cycle"): {},
}


def resolve(name: str, kind: str, settings: BaselineSettings) -> BaselineSettings:
    """The checked settings of the agent ``name`` on this kind of task, with defaults filled in."""
    values, family = _BY_AGENT[name], "ppo" if name == "ppo" else "sac"  # The rest share SAC's.
    tuned = {} if kind == "general" else SEARCH_STARTS[family] | _CHOSEN[family, kind]
    given = {key: value for key, value in vars(settings).items() if value is not None}
    check_names(f"{name} option", given, values)
    checked = {key: _check(key, (values | tuned | given)[key]) for key in values}
    if name != "ppo" and checked.get("ent_coef") == 0:
        raise ValueError(f"ent_coef must be above 0 for {name}, which tunes its logarithm.")
    if checked.get("n_steps", 1) > 1 and checked["n_envs"] > 1:
        raise ValueError("n_steps and n_envs cannot both be above 1: set one of them to 1.")
    return dataclasses.replace(settings, **checked)


def _check(key: str, value: Any) -> Any:
    if key in _COUNTS:
        return check_count(key, value, *_COUNTS[key])
    if key in _NUMBERS:
        return check_number(key, value, *_NUMBERS[key])
    if key == "net_arch":
        if not isinstance(value, list | tuple) or not 1 <= len(value) <= 16:
            raise ValueError(f"net_arch must be 1 to 16 widths, such as [64, 64], not {value!r}.")
        return tuple(check_count("A width in net_arch", width, 1, 8192) for width in value)
    return check_flag(key, value)
