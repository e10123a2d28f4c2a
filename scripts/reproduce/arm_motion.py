"""What the reproductions of chapter 4 share: the thesis's recipe, and plots of an arm's motion."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure

from motorlearn.agents.catalogue import make_agent
from motorlearn.agents.learner.agent import Learner
from motorlearn.agents.learner.planning_agent import PlanningAgent
from motorlearn.agents.planning.catalogue import make_planner
from motorlearn.agents.planning.problem import Problem
from motorlearn.arm_objectives import circle_motion, hand_motion
from motorlearn.arrays import Array
from motorlearn.scripts.true_problem import true_problem

DT = 0.02
STEPS = 50  # in a move or a circle
_STYLES = ("-", "--", ":", "-.")


class Motion(NamedTuple):
    """An episode: a row of angles and speeds before and after each step, and the steps' own."""

    angles: Array
    speeds: Array
    torques: Array
    costs: Array

    @classmethod
    def of(cls, problem: Problem, states: Array, torques: Array) -> "Motion":
        """The motion of a fully driven arm."""
        joints, costs = torques.shape[1], problem.cost.values(problem.steps(states, torques))
        return cls(states[:, :joints], states[:, joints : 2 * joints], torques, costs)

    @property
    def cost(self) -> float:
        return float(self.costs.sum())

    def circle_errors(self) -> Array:
        """The hand's distance from the default circle at each step, in metres."""
        times = DT * np.arange(len(self.angles))
        rows = zip(self.angles, self.speeds, times, strict=True)
        gaps = [
            np.subtract(hand_motion((1.0, 1.0), (*q,), (*v,)), circle_motion((1.2, 0.0), 0.3, t))
            for q, v, t in rows
        ]
        errors: Array = np.linalg.norm(np.array(gaps)[:, :2], axis=1)
        return errors


def thesis_agent(task: str, seed: int, **options: Any) -> Learner:
    """The recipe of 4.5: a plain HyperBF, conjugate gradients, and open-loop trials."""
    agent = make_agent(
        "hyperbf",
        gym.make(f"motorlearn/{task}-v0", **options),
        seed=seed,
        planner="conjugate_gradient",
        feedback="open_loop",
        regressor="hyperbf",
        warm_up=50 if task == "OneLinkArm" else 120,
        within_trials=False,
        restarts=0,
    )
    assert isinstance(agent, Learner)
    return agent


def perform(agent: PlanningAgent, start: Array | None = None) -> Motion:
    """The agent's best attempt at its task, from the usual start or a given one."""
    assert agent.env is not None and agent.env.spec is not None and agent.task is not None
    env, space, memory = gym.make(agent.env.spec), agent.space, None
    observation, _ = env.reset(seed=0, options=None if start is None else {"state": start})
    states, torques, costs = [space.states(observation)], [], []
    for _ in range(agent.task.horizon):
        action, memory = agent.predict(observation, memory)
        torques.append(space.controls(agent.actions.scaled(action), states[-1]))
        observation, reward, *_ = env.step(action)
        states.append(space.states(observation))
        costs.append(-float(reward))
    angles, speeds = np.hsplit(np.array(states)[:, : space.moving], 2)
    return Motion(angles, speeds, np.array(torques), np.array(costs))


def optimum(task: str, **options: Any) -> Motion:
    """The best motion on the exact model, by the same conjugate gradients."""
    problem, guess = true_problem(task, **options)
    plan = make_planner("conjugate_gradient").solve(problem, guess)
    return Motion.of(problem, plan.states, plan.controls)


def plot_motions(path: Path, motions: Mapping[str, Motion]) -> None:
    """Each joint's angle, speed and torque, and the cost so far."""
    joints = next(iter(motions.values())).angles.shape[1]
    figure = Figure(figsize=(12, 1 + 2.4 * joints), layout="constrained")
    names: Any = [[f"{j}q", f"{j}v", f"{j}u", "cost"] for j in range(joints)]
    grid = figure.subplot_mosaic(names)
    for (label, motion), style in zip(motions.items(), _STYLES, strict=False):
        times, idle = DT * np.arange(len(motion.angles)), joints - motion.torques.shape[1]
        torques = np.pad(motion.torques, ((0, 0), (idle, 0)))
        for j in range(joints):
            grid[f"{j}q"].plot(times, motion.angles[:, j], style)
            grid[f"{j}v"].plot(times, motion.speeds[:, j], style)
            grid[f"{j}u"].plot(times[:-1], torques[:, j], style)
        grid["cost"].plot(times[1:], motion.costs.cumsum(), style, label=label)
    for j in range(joints):
        for key, name in zip("qvu", ("Angle (rad)", "Speed (rad/s)", "Torque (N·m)"), strict=True):
            grid[f"{j}{key}"].set(xlabel="Time (s)", ylabel=name, title=f"Joint {j + 1}")
    totals = [motion.cost for motion in motions.values()]
    scale = "log" if max(totals) > 20 * min(totals) else "linear"
    grid["cost"].set(xlabel="Time (s)", title="Cost so far", yscale=scale)
    grid["cost"].legend()
    figure.savefig(path)
