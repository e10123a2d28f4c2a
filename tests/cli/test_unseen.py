"""The held-out systems and their yardsticks. No learner practises on them here."""

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from motorlearn.scripts.benchmarks import command, unseen
from motorlearn.scripts.benchmarks.unseen_simulation import Rods, runge_kutta

each_system = pytest.mark.parametrize("name", unseen.SYSTEMS)


@each_system
@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
def test_a_system_follows_gymnasiums_interface(name):
    env = unseen.SYSTEMS[name].make()
    check_env(env, skip_render_check=True)
    env.action_space.seed(0)
    for seed in range(3):
        env.reset(seed=seed)
        for _ in range(env.length):
            observation, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            assert observation in env.observation_space and np.isfinite(reward)
            if terminated or truncated:
                break
        assert terminated or truncated


@each_system
@pytest.mark.parametrize("seed", range(3))
def test_the_reference_beats_doing_nothing_and_random_actions(name, seed):
    idle, random, reference = unseen.yardsticks(unseen.SYSTEMS[name].make(), seed)
    floor = max(idle, random)
    assert reference - floor > abs(floor) / 2


def test_frictionless_rods_keep_their_energy():
    masses, lengths = np.array([1.0, 0.8, 0.6]), np.array([0.3, 0.25, 0.2])

    def energy(state):
        angles, speeds = state.reshape(2, 3)
        rises = lengths * np.cos(angles)
        sweeps = lengths * speeds * np.exp(1j * angles)
        heights, velocities = rises.cumsum() - rises / 2, sweeps.cumsum() - sweeps / 2
        return masses @ (9.81 * heights + abs(velocities) ** 2 / 2 + (lengths * speeds) ** 2 / 24)

    rods = Rods(masses, lengths, damping=0, gravity=9.81)
    state = start = np.random.default_rng(0).normal(size=6)
    for _ in range(1000):
        state = runge_kutta(rods.rates, state, np.zeros(3), 5e-4)
    assert energy(state) == pytest.approx(energy(start), abs=1e-4)


def test_the_reference_scores_one_after_its_budget_of_steps(monkeypatch):
    budgets = []

    class Knowing(unseen.Scripted):
        learn = staticmethod(budgets.append)

    env = unseen.SYSTEMS["rover"].make()

    def make():
        return env

    make.length = env.length
    monkeypatch.setitem(unseen.SYSTEMS, "rover", unseen.System(make, 4))
    monkeypatch.setattr(unseen, "make_agent", lambda *_, **__: Knowing(env.reference))
    assert [result.score for result in unseen.score("rover", [0, 1])] == [1, 1]
    assert budgets == [4 * env.length] * 2


def test_only_the_benchmark_itself_is_a_topic():
    assert [topic for topic in command.suites() if "unseen" in topic] == ["unseen"]
