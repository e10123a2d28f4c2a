import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from scipy.integrate import solve_ivp

from motorlearn.scripts.benchmarks import leaderboard_scores as scores
from motorlearn.scripts.benchmarks.leaderboard_plant import LeaderboardEnv, Plant, step
from motorlearn.scripts.benchmarks.leaderboard_scores import Conditions, simulate


def textbook(_, x, torques, p):
    """Tedrake's acrobot, with geared rotors and friction."""
    (q1, q2), v, rotor = x[:2], x[2:], p.rotor_inertia
    h = p.mass2 * 0.2 * p.centre2
    across = p.inertia2 + h * np.cos(q2) - 6 * rotor
    first = p.inertia1 + p.inertia2 + p.mass2 * 0.04 + 2 * h * np.cos(q2) + 37 * rotor
    coriolis = h * np.sin(q2) * np.array([-2 * v[0] * v[1] - v[1] ** 2, v[0] ** 2])
    gravity = np.full(2, 9.81 * p.mass2 * p.centre2 * np.sin(q1 + q2))
    gravity[0] += 9.81 * (p.moment1 + p.mass2 * 0.2) * np.sin(q1)
    friction = v * [p.viscous1, p.viscous2] + np.arctan(100 * v) * [p.dry1, p.dry2]
    mass = [[first, across], [across, p.inertia2 + 36 * rotor]]
    return np.r_[v, np.linalg.solve(mass, torques - coriolis - gravity - friction)]


@pytest.mark.parametrize("joint", [0, 1])
def test_the_plant_follows_the_textbook(joint):
    plant = Plant(rotor_inertia=1e-4, viscous1=0.05, viscous2=-0.02, dry1=-0.03, dry2=0.1)
    states = np.tile([2.0, -1.0, -3.0, 4.0], (31, 1))
    for row in range(30):
        step(plant.constants(), states, row, joint, 0.5)
    torques = 0.5 * np.eye(2)[joint]
    truth = solve_ivp(textbook, (0, 0.06), states[0], args=(torques, plant), rtol=1e-10, atol=1e-10)
    assert states[-1] == pytest.approx(truth.y[:, -1], abs=1e-6)


@pytest.mark.parametrize("variant", ["acrobot", "pendubot"])
def test_practice_is_the_scored_plant_and_pays_the_objective(variant):
    env = LeaderboardEnv(variant, lambda s: s.next_state - s.state, 0.01, 0.03, True, True)
    env.reset()
    results = [env.step([action]) for action in (0.5, -2.0, 0.0)]
    ramp = iter(np.interp(np.arange(1, 5001), [0, 5, 10, 15], [0, 3, -6, 0]))
    states, _ = simulate(lambda _: next(ramp), variant, Conditions(), np.random.default_rng(0))
    assert env.state == pytest.approx(states[15], abs=1e-12)
    assert env.fastest == pytest.approx(abs(states[:16, 2:]).max())
    (q1, q2, v1, v2), (seen, reward, *_) = states[10], results[1]
    assert seen == pytest.approx([np.cos(q1), np.sin(q1), np.cos(q2), np.sin(q2), v1, v2, -6])
    assert reward == pytest.approx(-np.sum((states[10] - states[5]) ** 2) - 81)
    assert [result[3] for result in results] == [False, False, True]
    assert env.task.driven == ((1,) if variant == "acrobot" else (0,))
    with pytest.raises(ResetNeeded):
        env.step([0.0])
    assert LeaderboardEnv(variant, abs, 0.004).torques(1, 2).tolist() == [2, 2]
    with pytest.raises(ValueError, match="period must be a multiple"):
        LeaderboardEnv(variant, abs, 0.005)


def test_performance_of_a_run_with_closed_forms():
    time = 0.002 * np.arange(5001)
    states = np.zeros((5001, 4))
    states[:, 0], states[:, 2] = np.pi / 2 * time.clip(0, 2), np.pi / 2 * (time < 2)
    torques = 0.5 + 0.01 * (-1.0) ** np.arange(5000)
    score = scores.score_run(states, torques, "pendubot")
    terms = [np.arccos(-0.9) * 2 / np.pi, np.pi / 2, 2.501, 0.02, np.pi**2 / 2]
    assert list(score.parts.values()) == pytest.approx(terms, rel=2e-3)
    penalties = np.tanh(np.pi * np.divide(terms, [20, 60, 20, 0.1, 400]))
    assert score.overall == pytest.approx(1 - penalties.mean(), abs=1e-4)
    assert scores.score_run(states, torques, "acrobot").parts["energy"] == 0
    assert scores.performance(lambda: lambda _: 0.0, "acrobot").overall == 0


def test_each_disturbance_acts_as_the_leaderboard_says():
    def run(command, **conditions):
        seen = []
        states, torques = simulate(
            lambda x: seen.append(x) or command,
            "pendubot",
            Conditions(**conditions),
            np.random.default_rng(0),
        )
        return np.array(seen), states, torques

    seen, states, torques = run(0.2, delay=0.008, responsiveness=0.1)
    assert (seen[4:] == states[:-5]).all() and not seen[:4].any()
    assert torques == pytest.approx(0.2 * (1 - 0.9 ** np.arange(1, 5001)))
    seen, states, torques = run(0.0, speed_noise=0.3, torque_noise=0.5)
    assert (seen - states[:-1]).std(axis=0) == pytest.approx([0, 0, 0.3, 0.3], abs=0.01)
    assert torques.std() == pytest.approx(0.5, abs=0.02)
    assert run(9.0)[2].max() == 6
    pushes = abs(run(0.0, pushed=True)[2])
    peaks = np.flatnonzero((pushes[1:-1] > pushes[:-2]) & (pushes[1:-1] > pushes[2:])) + 1
    assert len(peaks) == 3 and np.diff([0, *peaks, 5000]).min() >= 499
    assert 0.5 <= pushes[peaks].min() <= pushes.max() <= 5


def test_robustness_counts_majorities_and_weighs_its_six_sweeps_equally(monkeypatch):
    runs = []

    def ending(controller, variant, conditions, rng):
        runs.append(conditions)
        fails = conditions.delay > 0.021 or conditions.plant.dry2 < -0.01 or conditions.pushed
        # Six of ten repeats pass under speed noise, and five under torque noise.
        repeat = runs.count(conditions) if conditions.speed_noise or conditions.torque_noise else 9
        fails |= repeat <= (4 if conditions.speed_noise else 5)
        return np.array([[-np.pi + 0.34, 4 * np.pi, 0.9, 1.01 if fails else -0.9]]), None

    monkeypatch.setattr(scores, "simulate", ending)
    score = scores.robustness(lambda: None, "acrobot")
    rates = [200 / 210, 1, 1 / 21, 1, 11 / 21, 0]
    assert list(score.parts.values()) == pytest.approx(rates)
    assert score.overall == pytest.approx(np.mean(rates))
