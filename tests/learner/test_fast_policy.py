"""The fast policy, and its export. Most of these make it with a small part of the usual work."""

import json
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from click.testing import CliRunner
from gymnasium import spaces

import motorlearn
from motorlearn.agents.export import write_onnx
from motorlearn.agents.learner import imitation, student, teacher
from motorlearn.agents.learner.spaces import ActionScale
from motorlearn.agents.models.perceptron import Perceptron
from motorlearn.agents.planning.policy import NetworkPolicy
from motorlearn.agents.spaces import observation_rows
from motorlearn.agents.world import World
from motorlearn.scripts import cli

TRAINED = Path(__file__).parents[1] / "core" / "saved" / "format-1" / "trained"


@pytest.fixture(autouse=True)
def little_work(monkeypatch):
    monkeypatch.setattr(imitation, "UPDATES", (200, 400))
    monkeypatch.setattr(imitation, "_TESTS", 4)
    monkeypatch.setattr(student, "_EXAMPLES", 1000)
    for name in ("_FIRST_SEARCHING", "_SEARCHING", "_REFINING"):
        monkeypatch.setattr(teacher, name, 3000)


def slider(systems):
    return systems.System(
        lambda rng: [rng.uniform(-0.2, 0.2), 0],
        lambda x, u: [x[1], 6 * u[0] - x[1]],
        lambda x, t: x,
        lambda x, u, t: -((x[0] - 0.5) ** 2) - 0.001 * u @ u,
        steps=20,
    )


def practised(systems, **options):
    options |= {"restarts": 2, "within_trials": False}
    return motorlearn.make_agent("hyperbf", slider(systems), 0, **options).learn(60)


def run_onnx(path, observations):
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    actions = session.run(["action"], {"observation": observations.astype(np.float32)})[0]
    return actions, session.get_modelmeta().custom_metadata_map


def test_it_does_the_task_without_planning_and_leaves_practice_alone(systems, monkeypatch):
    fast, planner = practised(systems, feedback="policy"), practised(systems)
    assert np.array_equal(planner.policy.network.parameters, fast.policy.network.parameters)
    best = motorlearn.evaluate(planner, slider(systems), 2).mean_return
    with monkeypatch.context() as patch:
        patch.setattr(fast, "_act", None)
        patch.setattr(fast, "_make_policy", None)  # learn has made it
        assert motorlearn.evaluate(fast, slider(systems), 2).mean_return > 1.05 * best
        seen = np.tile([0.5, 0.0], (200, 1))
        assert 0.015 < fast.predict(seen, deterministic=False)[0].std() < 0.025
        assert fast.predict(seen[:0])[0].shape == (0, 1)
    first = fast.policy
    assert np.array_equal(fast.learn(5).rows.actions, planner.learn(5).rows.actions)
    assert fast.policy is not first


def test_it_is_saved_until_what_it_rests_on_changes(systems, tmp_path):
    agent, path = practised(systems, feedback="policy"), tmp_path / "agent.npz"
    agent.save(path)
    loaded = motorlearn.load_agent(path)
    loaded._make_policy = None
    assert np.array_equal(loaded.predict(agent.rows.before)[0], agent.predict(agent.rows.before)[0])
    for change in ({"horizon": 9}, {"reward": lambda before, action, after: -(after[:, 0] ** 2)}):
        assert motorlearn.load_agent(path, **change)._made_policy is None


def test_an_arm_of_format_1_is_exported_from_the_command_line(tmp_path):
    pytest.importorskip("onnx")
    saved, path = TRAINED / "hyperbf-circle.npz", tmp_path / "policy.onnx"
    result = CliRunner().invoke(cli.main, ["export", str(saved), str(path)])
    assert result.exit_code == 0, result.output
    agent = motorlearn.load_agent(saved, feedback="policy")
    seen = agent.rows.before
    assert np.allclose(run_onnx(path, seen)[0], agent.predict(seen)[0], atol=1e-4)


def test_discrete_actions(monkeypatch):
    monkeypatch.setattr(imitation, "UPDATES", (300, 300, 300))
    monkeypatch.setattr(teacher, "_FIRST_SEARCHING", 30_000)
    monkeypatch.setattr(teacher, "_REFINING", 10_000)
    agent = motorlearn.make_agent("hyperbf", "CartPole-v1", 0, feedback="policy").learn(100)
    env = gym.make("CartPole-v1", max_episode_steps=100)
    assert motorlearn.evaluate(agent, env, 1).mean_return == 100  # One action alone earns 10.


@pytest.mark.parametrize(
    "actions",
    [
        spaces.Discrete(3, start=-1),
        spaces.Box(np.float32([[0.1, -7], [2, 3]]), np.float32([[0.7, 9], [2, 1e3]])),
        spaces.Box(0.1, 0.3, (1,), np.float64),
    ],
    ids=["discrete", "matrix", "double"],
)
def test_onnx_gives_the_networks_actions_in_the_spaces_own_units(actions, tmp_path):
    pytest.importorskip("onnx")
    rng, scale = np.random.default_rng(0), ActionScale(actions)
    network = Perceptron.random((3, 8, 5, scale.size), rng)
    network.layers[-1][0][:] *= 300 if scale.choices is not None else 3000  # Some saturate.
    policy = NetworkPolicy(network, rng.normal(size=3), rng.uniform(0.5, 2, 3))
    seen = spaces.Dict([("b", spaces.Box(-9, 9, (2,))), ("a", spaces.Box(-9, 9, (1,)))])
    encoding = {"statistics": [{"mean": np.ones(3), "var": np.full(3, 4.0)}]}
    write_onnx(tmp_path / "p.onnx", policy, World.of_spaces(seen, actions, None, None), encoding)
    rows = rng.normal(0, 3, (200, 3))
    given, notes = run_onnx(tmp_path / "p.onnx", rows)
    assert given.dtype == actions.dtype and all(map(actions.contains, given))
    assert np.allclose(given, scale.unscaled(policy(rows)), rtol=1e-3, atol=1e-3)
    assert json.loads(notes["observation_keys"]) == ["b", "a"]
    assert json.loads(notes["normalisation"]) == [{"mean": [1] * 3, "var": [4] * 3}]


def test_a_batch_of_dicts_is_flattened_as_gymnasium_flattens_each():
    space = spaces.Dict([("z", spaces.Box(-1, 1, (2, 2))), ("a", spaces.Box(-1, 1, (), float))])
    rng = np.random.default_rng(0)
    batch = {"a": rng.random(5), "z": rng.random((5, 2, 2))}
    each = [spaces.flatten(space, {key: batch[key][k] for key in batch}) for k in range(5)]
    assert np.array_equal(observation_rows(space, batch)[0], each)
    with pytest.raises(ValueError, match=r"needs the shape \(5,\), not \(4,\)"):
        observation_rows(space, batch | {"a": rng.random(4)})


def test_with_no_policy_to_give_it_says_why(tmp_path, monkeypatch):
    path, limits = tmp_path / "policy.onnx", ([-1, -1, -4], [1, 1, 4])
    with pytest.raises(ValueError, match="random agent has no fast policy"):
        motorlearn.make_agent("random", "Pendulum-v1").export(path)
    with pytest.raises(ValueError, match="cannot keep within limits"):
        motorlearn.make_agent("hyperbf", "Pendulum-v1", feedback="policy", limits=limits)
    agent = motorlearn.make_agent("hyperbf", "Pendulum-v1", feedback="policy")
    assert agent.predict(np.array([1.0, 0, 0]))[0] == [0]
    pytest.importorskip("onnx")
    with pytest.raises(ValueError, match="cannot keep within limits"):
        motorlearn.make_agent("hyperbf", "Pendulum-v1", limits=limits).export(path)
    with pytest.raises(ValueError, match="call learn first"):
        agent.export(path)
    with pytest.raises(ValueError, match=r"ending in \.onnx"):
        agent.export(tmp_path / "agent.npz")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ValueError, match=r"needs onnx.*\[onnx\]"):
        agent.export(path)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "cause"), [({"speed_sensor": "none"}, "no speeds"), ({"delay": 0.04}, "act late")]
)
def test_a_task_that_needs_memory_is_practised_but_not_acted_on(options, cause):
    env = gym.make("motorlearn/OneLinkArm-v0", **options)
    agent = motorlearn.make_agent("oracle", env, 0, feedback="policy", restarts=0).learn(50)
    with pytest.raises(ValueError, match=cause):
        agent.predict(env.reset()[0])


def test_a_network_that_fails_on_the_model_is_refused(systems, monkeypatch):
    monkeypatch.setattr(imitation, "UPDATES", (1,))
    with pytest.raises(ValueError, match="No fast policy was found"):
        practised(systems, feedback="policy").predict(np.zeros(2))
