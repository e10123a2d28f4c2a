"""Files that a release saved keep opening. Never regenerate them: add a folder for a new format."""

import json
from pathlib import Path

import numpy as np
import pytest

import motorlearn
from motorlearn.agents.catalogue import AGENTS
from motorlearn.scripts.comparison.store import read_runs
from motorlearn.scripts.playback.episode import Recording

SAVED = Path(__file__).parent / "saved" / "format-1"
EXPECTED = json.loads((SAVED / "agents.json").read_text())


@pytest.mark.parametrize("file", EXPECTED)
def test_an_agent_acts_as_it_did_and_learns_on(file):
    expected = EXPECTED[file]
    if AGENTS[expected["name"]].baseline:
        pytest.importorskip("sb3_contrib")
    agent = motorlearn.load_agent(SAVED / f"{file}.npz")
    action, _ = agent.predict(np.array(expected["observation"]))
    np.testing.assert_allclose(action, expected["action"], atol=0.02)
    assert agent.learn(2).num_timesteps == expected["steps"] + 2


def test_a_model_simulates_as_it_did():
    states = motorlearn.load_model(SAVED / "model.npz").simulate([0, 0], np.ones((1, 1)))
    assert states[1, 1] == pytest.approx(0.0445847487)


def test_a_search_keeps_its_evaluations():
    result = motorlearn.Optimizer.load(SAVED / "search.npz").result()
    assert (result.nfev, result.fun) == (8, pytest.approx(result.x @ result.x))


def test_a_recording_replays():
    recording = Recording.load(SAVED / "recording.npz")
    assert recording.total_reward == pytest.approx(-2.28652, rel=1e-3)
    assert recording.frames()[0].ndim == 3


def test_a_long_chain_simulates_as_it_did():
    states = motorlearn.load_model(SAVED / "chain.npz").simulate(np.zeros(8), np.ones((1, 4)))
    assert states[1, 4:] == pytest.approx([0.02479446, 0.05677144, 0.03966253, 0.04257143])


def test_a_run_keeps_its_curve():
    [run] = read_runs(SAVED / "run")
    assert (run.agent, run.entrant.steps, run.curve[-1].steps) == ("hyperbf", 250, 250)
    assert run.curve[-1].mean_return == pytest.approx(-2.2865247)
