"""A user's own agents and reward."""

import os
import time
from pathlib import Path

import numpy as np


class Drifter:
    """Its action depends on its seed and on all its practice. It takes only whole rollouts."""

    told = "A <i>secret</i>."

    def __init__(self, env, seed, rollout=1, evaluation_cost=0.0):
        self.env, self.rollout, self.evaluation_cost = env, rollout, evaluation_cost
        self.rng = np.random.default_rng(seed)
        self.action = np.zeros(env.action_space.shape, np.float32)
        env.reset(seed=seed)

    def learn(self, total_timesteps):
        for _ in range(-(-total_timesteps // self.rollout) * self.rollout):
            _, reward, terminated, truncated, _ = self.env.step(self.action)
            self.action += 0.01 * self.rng.normal() + 1e-6 * np.tanh(reward)
            if terminated or truncated:
                self.env.reset()

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        end = time.process_time() + self.evaluation_cost
        while time.process_time() < end:
            pass
        return self.action.clip(-1, 1), None


def stalling(env, seed):
    """Waits on seed 1 for as long as there is a file called `stall`."""
    while seed == 1 and Path("stall").exists():
        Path("stalled").touch()
        time.sleep(0.05)
    return Drifter(env, seed)


def fragile(env, seed):
    if seed == 0 and Path("broken").exists():
        raise RuntimeError("It <broke>.")
    if seed == 1 and Path("broken").exists():
        os._exit(3)
    return Drifter(env, seed)


def reward(observations, actions, next_observations):
    return next_observations[:, 0]
