import math
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from motorlearn.scripts.comparison import table
from motorlearn.scripts.comparison.job import Entrant, Setting
from motorlearn.scripts.comparison.scoring import Scorer, evaluation_steps
from motorlearn.scripts.comparison.statistics import interquartile_mean, summarise
from motorlearn.scripts.comparison.store import Point, Run, Targets
from motorlearn.scripts.compiling import Stopwatch

TARGETS = {"env": Targets(-1.05, -1.0)}


def run(returns, agent="hyperbf", scale=1, **env_options):
    """A run that succeeds wherever its return is above -2."""
    curve = [Point(100 * scale * k, scale * k, x, float(x > -2)) for k, x in enumerate(returns, 1)]
    entrant = Entrant(agent, curve[-1].steps, {}, env_options)
    return Run("env", agent, 0, Setting("env"), entrant, "", {}, {}, 1, curve, Path())


def test_a_run_that_falls_back_is_not_solved_at_its_first_crossing():
    [summary] = summarise([run([-9, -1, -3, -1.5, -1.01, -1.02])], TARGETS)
    assert summary.success == (400, 4, 1)
    assert summary.near_optimal == (500, 5, 1)
    assert summary.gap == pytest.approx(0.02)


def test_runs_that_never_get_there_count_against_the_median():
    good, late, never = run([-1, -1, -1]), run([-9, -9, -1]), run([-1, -1, -9])
    for runs, shown in [
        ([good, late, never], "300 (2/3)"),
        ([good, never, never], "mostly never (1/3)"),
        ([never], "never (0/1)"),
    ]:
        assert table.row(summarise(runs, TARGETS)[0])[-1] == shown


def test_an_agent_that_was_set_another_task_is_not_held_to_the_targets():
    assert summarise([run([-1], masses=0.1)], TARGETS)[0].near_optimal is None
    assert summarise([run([-1], control="torque_rate")], TARGETS)[0].near_optimal.runs == 1


def test_verdicts_say_who_wins():
    def verdicts(*runs):
        return " ".join(table.verdicts(summarise(runs, TARGETS)))

    ours, lost = run([-9, -1]), run([-9, -9])
    sac, ppo = run([-9, -1], "sac", 100), run([-9, -9], "ppo", 1000)
    assert "100× fewer steps and 100× less CPU" in verdicts(ours, sac, ppo)
    assert "over 1,000× fewer steps" in verdicts(ours, ppo)
    assert "No baseline succeeds" in verdicts(lost, ppo)
    assert "a baseline wins" in verdicts(lost, sac, ppo)
    assert "2× more steps" in verdicts(ours, run([-1], "sac"))


def test_the_interval_agrees_with_scipys():
    values = np.random.default_rng(1).normal(size=20)
    ours = interquartile_mean(values)
    assert ours.value == pytest.approx(np.sort(values)[5:15].mean())
    theirs = stats.bootstrap(
        (values,), lambda x, axis: stats.trim_mean(x, 0.25, axis), method="percentile", rng=2
    )
    assert ours[1:] == pytest.approx(theirs.confidence_interval, abs=0.04)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 10**12))
def test_evaluations_are_few_on_whole_trials_and_end_at_the_budget(budget):
    *steps, last = evaluation_steps(budget, gym.make("motorlearn/SwingUp-v0"))
    assert last == budget and all(each % 150 == 0 and each < budget for each in steps)
    assert steps == sorted(set(steps)) and len(steps) <= 10 * math.log10(budget + 1)


@pytest.mark.parametrize(
    ("name", "options", "episodes"),
    [
        ("TwoLinkArm-v0", {}, 1),
        ("SwingUpBalance-v0", {}, 1),
        ("TwoLinkArm-v0", {"goal": "random"}, 10),
        ("TwoLinkArm-v0", {"torque_noise": 1e-6}, 10),
        ("RacquetBounce-v0", {}, 1000),
    ],
)
def test_only_a_deterministic_task_is_scored_on_one_episode(name, options, episodes):
    assert Scorer(gym.make(f"motorlearn/{name}", **options), Setting(name)).episodes == episodes


def test_basketball_is_scored_by_its_exact_probability():
    class Best:
        def predict(self, observation, state, episode_start, deterministic):
            return np.array([7.49 / 10 - 1, 0.864 / (np.pi / 4) - 1], np.float32), None

    score = Scorer(gym.make("motorlearn/Basketball-v0"), Setting("Basketball-v0"))
    assert score(Best())[:2] == pytest.approx((0.601, 0.601), abs=0.001)


def test_compiling_is_left_out_of_cpu_time(monkeypatch):
    from numba.core.compiler_lock import global_compiler_lock

    now = [0.0]
    monkeypatch.setattr("time.process_time", lambda: now[0])
    clock = Stopwatch()
    with clock.running():
        now[0] += 1
        with global_compiler_lock:
            with global_compiler_lock:
                now[0] += 10
            now[0] += 100
        now[0] += 2
    assert clock.seconds == 3
