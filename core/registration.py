"""The environments' ids, and what is known about each. Reading this imports none of them."""

from typing import Any, NamedTuple

import gymnasium as gym


class Environment(NamedTuple):
    """One environment. Its threshold and best known return hold for default options only."""

    summary: str
    steps: int
    reward_threshold: float
    best_return: float
    cut_off: bool = False  # Whether `steps` is a time limit, and not a deadline within the task.


def _within_5_percent(summary: str, steps: int, best_return: float) -> Environment:
    return Environment(summary, steps, round(1.05 * best_return, 6), best_return)


ENVIRONMENTS = {
    "OneLinkArm-v0": _within_5_percent("Raise one link smoothly, rest to rest", 50, -2.28652),
    "TwoLinkArm-v0": _within_5_percent("Move two links smoothly, rest to rest", 50, -1.06420),
    "TwoLinkCircle-v0": _within_5_percent("Trace a circle with the hand", 50, -0.024660),
    "SwingUp-v0": _within_5_percent("Swing a gymnast above the bar", 150, -1.19075),
    "SwingUpBalance-v0": Environment("Swing an acrobot up and balance", 250, -1.25, -0.999, True),
    "Basketball-v0": Environment("Choose a noisy shot's speed and angle", 1, 0.55, 0.601),
    "RacquetBounce-v0": Environment("Keep a ball bouncing on a racquet", 400, 13.7, 14.8, True),
    "RunningMachine-v0": Environment("Place a hopper's foot to follow speeds", 40, 38, 40.0, True),
    "RunningMachineTorque-v0": Environment("Drive a hopper's hip and leg", 500, 370, 482.6, True),
}

# The arm that a model fitted to logs makes. It needs `model=`.
FITTED_ARM = "motorlearn/FittedArm-v0"


def full_id(name: str) -> str:
    """The id of one of ours that is named without "motorlearn/" or "-v0". Other names stay."""
    ours = (f"motorlearn/{name}", f"motorlearn/{name}-v0")
    return next((each for each in (name, *ours) if each in gym.registry), name)


def register_environments() -> None:
    """Register every environment with Gymnasium, importing none of them."""
    # The environments check their own inputs and the order of calls, at less cost.
    unwrapped: dict[str, Any] = {"order_enforce": False, "disable_env_checker": True}
    for name, environment in ENVIRONMENTS.items():
        stem = name.partition("-")[0]
        gym.register(
            f"motorlearn/{name}",
            entry_point=f"motorlearn.envs.catalogue:{stem}",
            vector_entry_point=f"motorlearn.envs.catalogue:{stem}Vector",
            reward_threshold=environment.reward_threshold,
            max_episode_steps=environment.steps if environment.cut_off else None,
            **unwrapped,
        )
    gym.register(FITTED_ARM, "motorlearn.agents.logs.environment:FittedEnv", **unwrapped)
