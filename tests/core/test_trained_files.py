"""Well trained agents and models that a release saved still do their work. Never regenerate them.

The JSON files hold what that release measured. Episodes start away from an agent's plan, so that
it must rely on what it has learned.
"""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import motorlearn
from motorlearn.scripts.benchmarks.general import car_reward, pendulum_reward, reacher_reward

SAVED = Path(__file__).parent / "saved" / "format-1" / "trained"
AGENTS, MODELS = (json.loads((SAVED / f"{name}.json").read_text()) for name in ("agents", "models"))
REWARDS = {"pendulum": pendulum_reward, "car": car_reward, "reacher": reacher_reward}
NEEDS = {"sac": "sb3_contrib", "ppo": "sb3_contrib", "Reacher-v5": "mujoco"}
PLANNERS = ("hyperbf", "lwr", "lagrangian", "oracle")
SHORTFALL = 0.1  # of the return, which a planner may lose by searching in another way


def make_env(expected):
    options = dict(expected["env_options"])
    if "model" in options:
        options["model"] = SAVED / options["model"]
    return gym.make(expected["env"], **options)


def episode_return(agent, env, reset):
    (observation, _), state, total, done = env.reset(**reset), None, 0.0, False
    while not done:
        action, state = agent.predict(observation, state)
        observation, reward, terminated, truncated, _ = env.step(action)
        total, done = total + reward, terminated or truncated
    return total


def load(file):
    expected = AGENTS[file]
    for needy in NEEDS.keys() & {expected["name"], expected["env"]}:
        pytest.importorskip(NEEDS[needy])
    return motorlearn.load_agent(SAVED / f"{file}.npz", reward=REWARDS.get(expected["reward"]))


def predicted_step(agent, observation, action):
    """An arm's next angles and speeds, or else the next observation, by the agent's model."""
    space = agent.space
    state = space.states(observation)
    control = space.controls(agent.actions.scaled(action), state)
    after = agent.belief.dynamics.simulate(state, control[None, None])[:, 1]
    if agent.task:
        return after[0, : space.moving]
    step = np.array([(space.step(observation) or 0) + 1])
    return space.observations(after, space.context(observation), step)[0]


@pytest.mark.parametrize("file", [file for file in AGENTS if "transitions" in AGENTS[file]])
def test_an_agent_keeps_its_model_and_experience(file):
    """A saved plan's feedback can earn the return even on a wrong model."""
    agent, expected = load(file), AGENTS[file]
    probes = zip(*(np.array(expected[k]) for k in ("observations", "probe_actions")), strict=True)
    predicted = np.array([predicted_step(agent, *probe) for probe in probes])
    if agent.task:
        np.testing.assert_allclose(predicted, expected["next_states"], atol=1e-4)
    else:  # It fits a model of its own kind to the same steps.
        before = np.array(expected["next_observations"])
        changes = np.linalg.norm(before - expected["observations"], axis=1)
        assert np.median(np.linalg.norm(predicted - before, axis=1) / changes) < 0.1
    assert len(agent.experience) == expected["transitions"]


@pytest.mark.parametrize("file", AGENTS)
def test_an_agent_earns_what_it_earned_and_learns_on(file):
    agent, expected = load(file), AGENTS[file]
    env, before = make_env(expected), np.mean(expected["returns"])
    earned = np.mean([episode_return(agent, env, reset) for reset in expected["resets"]])
    if file.endswith(
        "-balance"
    ):  # It earned more by braking on the speed clip, as no plan now may.
        before = -0.999
    assert earned >= before - SHORTFALL * abs(before)
    if expected["name"] not in PLANNERS or expected["kind"] not in ("arm", "general"):
        actions = [agent.predict(np.array(row))[0] for row in expected["observations"]]
        np.testing.assert_allclose(actions, expected["actions"], atol=0.005)
    assert agent.learn(2).num_timesteps == expected["steps"] + 2


@pytest.mark.parametrize("file", MODELS)
def test_a_model_simulates_as_it_did(file):
    expected, model = MODELS[file], motorlearn.load_model(SAVED / f"{file}.npz")
    held = np.repeat(np.array(expected["torques"])[:, None], 10, axis=1)
    states = model.simulate(expected["states"], held)
    np.testing.assert_allclose(states[:, -1], expected["after_10_steps"], atol=1e-5)
    assert (model.name, len(model.transitions[0])) == (expected["name"], expected["transitions"])
