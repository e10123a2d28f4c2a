"""What every feedback law must do."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

import motorlearn
from motorlearn.agents.planning.catalogue import FEEDBACK_LAWS, make_feedback, make_planner
from motorlearn.agents.planning.closed_loop import closed_loop
from motorlearn.agents.planning.problem import diverged
from motorlearn.agents.planning.standalone import pose
from motorlearn.agents.planning.window import WINDOW
from motorlearn.agents.storage.archive import read_archive, write_archive
from motorlearn.agents.thesis.extremals import Extremals

ILQR = make_planner("ilqr")
every = pytest.mark.parametrize("name", FEEDBACK_LAWS)
closed = pytest.mark.parametrize("name", [name for name in FEEDBACK_LAWS if name != "open_loop"])


def prepared(name, problem, guess):
    plan, law = ILQR.solve(problem, guess), make_feedback(name, ILQR)
    law.prepare(problem, plan, np.random.default_rng(0))
    return law, plan


@pytest.fixture(scope="module")
def on_move(move):
    return {name: prepared(name, *move) for name in FEEDBACK_LAWS}


def excess(law, problem, plan, offset):
    moved = replace(problem, start=problem.start + offset)
    return moved.total(*closed_loop(law, moved, plan)) / ILQR.solve(moved, plan).cost - 1


@every
def test_an_undisturbed_plan_is_followed_and_left_unchanged(name, move, on_move):
    law, plan = on_move[name]
    kept = plan.controls.copy()
    np.testing.assert_allclose(closed_loop(law, move[0], plan)[1], kept, atol=1e-8)
    np.testing.assert_array_equal(plan.controls, kept)


@closed
def test_a_linear_system_gets_the_riccati_law(name, random_linear):
    system = random_linear(3)
    problem, guess = pose(*system.arguments, vectorized=True)
    law, plan = prepared(name, problem, guess)
    system.start = system.start + 0.2
    controls = closed_loop(law, replace(problem, start=system.start), plan)[1]
    np.testing.assert_allclose(controls, system.riccati()[1], atol=1e-4)


def test_replanning_a_long_plan_is_optimal_and_looks_only_a_window_ahead(kirk):
    class Watched:
        def solve(self, problem, guess, iterations):
            lengths.append(len(guess.controls))
            return ILQR.solve(problem, guess, iterations)

    def waypoint(steps):  # Nothing within the first window says where to go.
        late = (steps.step >= 280)[:, None]
        return np.hstack([late * (steps.next_state - [1, 0]), steps.control])

    problem, guess = pose(kirk.dynamics, waypoint, kirk.start, kirk.guess, vectorized=True)
    lengths, plan = [], ILQR.solve(problem, guess)
    moved, law = replace(problem, start=problem.start + 0.5), make_feedback("replan", Watched())
    best, blind = ILQR.solve(moved, plan), replace(plan, gains=0 * plan.gains)
    control, new = law.act(moved, blind)
    assert lengths == [WINDOW] and len(new.controls) == 300
    np.testing.assert_allclose(new.controls[:WINDOW], best.controls[:WINDOW], atol=1e-4)
    assert new.cost == pytest.approx(best.cost, rel=1e-6)
    later = replace(moved, start=new.states[7] + 0.1, first_step=7)
    control, _ = law.act(later, new.after(7))
    np.testing.assert_allclose(control, ILQR.solve(later, best.after(7)).controls[0], atol=1e-4)


@every
def test_only_feedback_recovers_on_the_circle(name, circle):
    law, plan = prepared(name, *circle)
    moved = replace(circle[0], start=circle[0].start + np.array([0.1, 0.1, 0, 0]))
    error = np.abs(closed_loop(law, moved, plan)[0] - plan.states)[-1, :2].max()
    assert error > 0.1 if name == "open_loop" else error < 1e-3


@every
def test_a_saved_law_acts_the_same(name, move, on_move, tmp_path):
    law, plan = on_move[name]
    write_archive(tmp_path / "law.npz", "law", law.to_data())
    loaded = make_feedback(name, ILQR)
    loaded.restore(read_archive(tmp_path / "law.npz", "law"))
    moved = replace(move[0], start=move[0].start + 0.1)
    np.testing.assert_array_equal(*(closed_loop(each, moved, plan)[1] for each in (law, loaded)))


@every
def test_a_diverged_plan_still_gives_finite_controls(name):
    problem, guess = pose(lambda x, u: x * np.nan, lambda s: s.next_state, 1, np.ones(3))
    law, plan = make_feedback(name, ILQR), diverged(problem, guess)
    law.prepare(problem, plan, np.random.default_rng(0))
    assert law.act(problem, plan)[0] == 1


@pytest.mark.parametrize("with_lqr", [True, False])
def test_the_extremal_policy_is_within_ten_percent_of_the_optimum(with_lqr, move):
    problem, plan = move[0], ILQR.solve(*move)
    law = Extremals(ILQR, with_lqr=with_lqr)
    law.prepare(problem, plan, np.random.default_rng(0))
    offsets = np.pad(np.random.default_rng(1).normal(0, 0.1, (4, 4)), ((1, 0), (0, 2)))
    ours = [excess(law, problem, plan, offset) for offset in offsets]
    assert max(ours) < 0.1
    if with_lqr:  # The network must earn its place.
        lqr = make_feedback("lqr", ILQR)
        assert sum(ours) < sum(excess(lqr, problem, plan, offset) for offset in offsets) / 10


def test_extremals_leave_another_plan_to_its_own_gains(move, on_move):
    law, _ = on_move["extremals"]
    problem = replace(move[0], context=move[0].context + 0.2)
    other, moved = ILQR.solve(problem, move[1]), replace(problem, start=problem.start + 0.1)
    np.testing.assert_array_equal(law.act(moved, other)[0], other.control(moved.start, 0))


def test_an_agent_saves_its_extremal_policy(practised, tmp_path):
    agent = practised("OneLinkArm", 100, feedback="extremals")
    agent.save(tmp_path / "agent.npz")
    loaded, env = motorlearn.load_agent(tmp_path / "agent.npz"), "motorlearn/OneLinkArm-v0"
    noisy = gym.make(env, start_noise=0.1)
    returns = [motorlearn.evaluate(each, noisy, 2).returns for each in (agent, loaded)]
    assert loaded.feedback.network is not None
    np.testing.assert_array_equal(*returns)
    assert motorlearn.evaluate(loaded, env, 1).mean_return > -2.28652 * 1.1
