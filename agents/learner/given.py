"""A reward that the user, or a goal environment, gives as a function."""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.learner.spaces import MOST_OBSERVED, ActionScale, leaf_entries
from motorlearn.agents.world import Env, RewardFunction, World
from motorlearn.arrays import Array, Indices

_GOALS = ("achieved_goal", "desired_goal")


@dataclass(frozen=True, eq=False)
class GivenReward:
    """Rewards for rows of flat observations, scaled actions and next observations.

    Attributes:
        goals: For a goal environment, the entries of the achieved goal and of the desired one.
    """

    function: RewardFunction
    actions: ActionScale
    goals: tuple[Indices, Indices] | None = None

    def __call__(self, before: Array, actions: Array, after: Array) -> Array:
        with np.errstate(all="ignore"):
            rewards = np.asarray(
                self.function(before, self.actions.unscaled(actions), after), float
            )
        if rewards.shape not in ((len(before),), (len(before), 1)):
            raise ValueError(
                f"reward(obs, action, next_obs) takes batches and must give one number a row: for "
                f"{len(before)} rows it gave the shape {rewards.shape}."
            )
        return rewards.ravel()

    def checked(self, before: Array, actions: Array, after: Array) -> Array:
        """The rewards of steps that really happened, once the function has proved sound on them."""

        def of(rows: Indices) -> Array:
            return self(before[rows], actions[rows], after[rows])

        rewards = of(np.arange(len(before)))
        if not np.isfinite(rewards).all():
            raise ValueError("The given reward is not finite on a step that really happened.")
        for some in (
            np.arange(len(before))[::-2],
            np.array([0, 0]),
            np.array([len(before) - 1] * 3),
        ):
            if not np.allclose(
                of(some), rewards[some], rtol=1e-5, atol=1e-6 * np.abs(rewards).max()
            ):
                raise ValueError(
                    "The given reward of one row depends on the other rows, or on chance. It takes "
                    "batches, so give each sum, mean or norm axis=1."
                )
        return rewards

    def agrees(self, rows: Rows) -> bool:
        """Whether these steps were paid about as it says, which a wrapper may have changed."""
        if not (rows := rows.take(rows.episode >= 0)).size:
            return True
        errors = np.abs(self(rows.before, rows.actions, rows.after) - rows.rewards)
        return bool(errors.mean() <= 0.05 * np.abs(rows.rewards).mean() + 0.1 * rows.rewards.std())

    def distances(self, after: Array) -> Array:
        """The squared distance from the achieved goal to the desired one."""
        assert self.goals is not None
        squares: Array = ((after[:, self.goals[0]] - after[:, self.goals[1]]) ** 2).sum(axis=1)
        return squares


def given_reward(world: World, env: Env | None, low: Array, high: Array) -> GivenReward | None:
    """The user's reward, or else a goal environment's, if either has the right form."""
    actions, rows = (
        ActionScale(world.action_space),
        np.tile(np.clip(0.0, low, high), (MOST_OBSERVED + 1, 1)),
    )
    probe = rows, np.zeros((len(rows), actions.size)), rows.copy()
    if world.reward is not None:
        given = GivenReward(world.reward, actions)
        given(*probe)
        return given
    space = world.observation_space
    if env is None or not (isinstance(space, spaces.Dict) and set(_GOALS) <= set(space.keys())):
        return None
    if not env.has_wrapper_attr("compute_reward"):
        return None
    compute, places = env.get_wrapper_attr("compute_reward"), leaf_entries(space)
    if not all((key,) in places for key in _GOALS):
        return None
    achieved, desired = (places[key,] for key in _GOALS)

    def function(before: Array, action: Array, after: Array) -> Array:
        return np.asarray(
            compute(after[:, achieved], before[:, desired], np.array([{}] * len(after)))
        )

    given = GivenReward(function, actions, (achieved.ravel(), desired.ravel()))
    try:
        given(*probe)
    except (KeyError, TypeError, ValueError, IndexError):  # It needs `info`, or takes no batches.
        return None
    return given
