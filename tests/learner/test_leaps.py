"""Systems that leap, goals that jump, and narrow rewards."""

import gymnasium as gym
import numpy as np
import pytest

import motorlearn
from motorlearn.agents.dynamics.reward import fit_reward
from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.learner.costs import Unsteadiness
from motorlearn.agents.learner.inference import Hypothesis, infer_space
from motorlearn.objective import Steps

HOPPER = "motorlearn/RunningMachine-v0"


def episode(seen, actions, rewards=None):
    steps = np.arange(len(actions))
    rewards = np.zeros(len(steps)) if rewards is None else rewards
    return Rows(seen[:-1], actions, seen[1:], rewards, steps < 0, 0 * steps, steps)


def space_of(rows):
    high = np.full(rows.before.shape[1], np.inf)
    return infer_space(rows, -high, high, Hypothesis())


def regulated(pole, rng, steps=60):
    """x' = pole·x + u, held near 0 by noisy feedback."""
    seen, actions = np.zeros((steps + 1, 1)), rng.normal(0, 0.05, (steps, 1))
    for k in range(steps):
        actions[k] -= pole * seen[k]
        seen[k + 1] = pole * seen[k] + actions[k]
    return seen, actions


def test_it_learns_to_hop_and_is_saved_whole(tmp_path):
    agent = motorlearn.make_agent("hyperbf", HOPPER, seed=0).learn(100)
    agent.save(tmp_path / "hopper.npz")
    loaded = motorlearn.load_agent(tmp_path / "hopper.npz")
    assert motorlearn.evaluate(loaded, HOPPER, episodes=1).mean_return > 31.9  # Raibert's law
    observation = gym.make(HOPPER).reset(seed=0)[0]
    assert np.array_equal(agent.predict(observation)[0], loaded.predict(observation)[0])


@pytest.mark.parametrize("pole", [-2.5, 0.0, 0.9, 1.1, 2.0, 4.0])
def test_only_a_steeply_unstable_map_leaps(pole):
    space = space_of(episode(*regulated(pole, np.random.default_rng(0))))
    assert space.growth == (pytest.approx(abs(pole), rel=0.02) if abs(pole) > 1.5 else None)


def test_a_command_that_jumps_is_a_goal_but_what_creeps_slips_or_obeys_is_not():
    rng = np.random.default_rng(0)
    seen, actions = regulated(0.5, rng, 120)
    steps = np.arange(121)
    command = rng.normal(size=31)[steps // 4]
    ticks = np.cumsum(rng.random(121) < 0.15 * (1 + steps / 120))
    slips = np.cumsum(rng.normal(size=121) * (steps % 20 < 6))
    presses = (steps[:-1] % 5 == 0) * (-1.0) ** steps[:-1]
    switch = np.append(0, presses.cumsum())
    seen = np.column_stack([seen, command, ticks**1.5, slips, switch])
    rows = episode(seen, np.column_stack([actions, presses]))
    assert space_of(rows).goals.tolist() == [1]


@pytest.mark.parametrize("steps", [6, 12, 40])
def test_a_narrow_peak_is_found_from_its_skirts(steps):
    rng = np.random.default_rng(steps)
    seen, actions = rng.uniform(-2, 2, (steps + 1, 2)), rng.uniform(-1, 1, (steps, 1))
    seen[:, 1] = 0.5
    rows = episode(seen, actions, np.exp(-(((seen[1:, 0] - 0.5) / 0.2) ** 2)))
    reward = fit_reward(space_of(rows), rows, None)
    assert reward.region is None
    peak = np.array([[0.5, 0.0, 0.5], [0.7, 0.0, 0.5]])  # the state, the control and the goal
    assert reward.ordinary((peak, peak)) == pytest.approx([1, np.exp(-1)], rel=1e-4)


def test_unsteadiness_is_the_quadratic_that_it_expands_to():
    z, move = np.random.default_rng(0).normal(size=(2, 3, 5))
    cost = Unsteadiness(np.array([0.5, 2.0]), only=2)
    here, there = (Steps(x[:, :2], x[:, 2:3], x[:, 3:], np.arange(3), []) for x in (z, z + move))
    gradients, hessians = cost.expand(here)
    change = np.sum(move * (gradients + 0.5 * np.einsum("kij,kj->ki", hessians, move)), axis=1)
    assert cost.values(there) == pytest.approx(cost.values(here) + change)
    assert cost.values(here).astype(bool).tolist() == [False, False, True]
