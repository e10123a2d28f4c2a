"""Another process, with other global seeds, repeats each run and loads each agent."""

import subprocess
import sys

import gymnasium as gym
import numpy as np

import motorlearn

SHOT = "motorlearn/Basketball-v0", {"feedback": "distance", "distance": (3, 7)}, 12
RUNS = {
    **{name: (name, *SHOT) for name in ("hyperbf", "automaton", "srv", "annealing")},
    "racquet": ("hyperbf", "motorlearn/RacquetBounce-v0", {"restitution": 0.8}, 500),
}


def practised(label, seed):
    name, env_id, options, steps = RUNS[label]
    return motorlearn.make_agent(name, gym.make(env_id, **options), seed).learn(steps)


def actions(agent):
    observations = np.array([agent.env.reset(seed=seed)[0] for seed in range(20)])
    return agent.predict(observations, deterministic=False)[0]


def test_a_fresh_process_repeats_each_run_and_loads_each_agent(tmp_path):
    agents = {label: practised(label, 0) for label in RUNS}
    for label, agent in agents.items():
        agent.save(tmp_path / f"{label}.npz")
    subprocess.run([sys.executable, __file__], cwd=tmp_path, check=True)
    for label, agent in agents.items():
        again, loaded = np.load(tmp_path / f"{label}.npy")
        np.testing.assert_array_equal(again, ours := actions(agent))
        np.testing.assert_array_equal(loaded, ours)
        other = practised(label, 1)
        starts = agent.env.reset(seed=0)[0]
        assert label == "racquet" or (other.predict(starts)[0] != agent.predict(starts)[0]).any()
    assert other.hits.time[0] != agent.hits.time[0]


if __name__ == "__main__":
    np.random.seed(9)  # noqa: NPY002
    for label in RUNS:
        both = practised(label, 0), motorlearn.load_agent(f"{label}.npz")
        np.save(f"{label}.npy", [actions(agent) for agent in both])
