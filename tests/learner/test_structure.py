"""What the learner finds in its data, against known answers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from motorlearn.agents.dynamics.outliers import clipped, glitches, state_bounds
from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.learner import experience as experience_module
from motorlearn.agents.learner.belief import Belief
from motorlearn.agents.learner.experience import Experience
from motorlearn.agents.learner.inference import Hypothesis, infer_space
from motorlearn.agents.learner.motion_fit import MotionFitter


def rows_of(path, actions=None, terminated=False, episode=1):
    count = len(path) - 1
    actions = np.zeros((count, 1)) if actions is None else actions
    ends, steps = (np.arange(count) == count - 1) & terminated, np.arange(count)
    return Rows(path[:-1], actions, path[1:], np.zeros(count), ends, 0 * steps + episode, steps)


def joined(parts):
    return Rows._make(map(np.concatenate, zip(*parts, strict=True)))


def played(env, episodes=1, hold=5, size=1.0):
    """Episodes of random actions."""
    rng, parts = np.random.default_rng(0), []
    for episode in range(episodes):
        shape = (env.steps // hold, *env.action_space.shape)
        actions = size * rng.uniform(-1, 1, shape).repeat(hold, axis=0)
        path = [env.reset(seed=episode)[0], *(env.step(action)[0] for action in actions)]
        parts.append(rows_of(np.array(path), actions, episode=episode))
    return joined(parts)


def unbounded(size):
    return np.full(size, -np.inf), np.full(size, np.inf)


def infer(rows, *bounds):
    return infer_space(rows, *(bounds or unbounded(rows.before.shape[1])), Hypothesis())


def believe(rows):
    fitter = MotionFitter("hyperbf", None, *unbounded(rows.before.shape[1]))
    return Belief.of_motion(fitter, rows, rows.before[:1], rows.size, None, tune=True)


@settings(derandomize=True, deadline=None, max_examples=12)
@given(st.permutations(range(10)), st.integers(0, 1000), st.sampled_from([0, 1e-5, 1e-3]))
def test_the_structure_is_found_in_any_order_and_loses_nothing(order, seed, noise):
    rng, parts = np.random.default_rng(seed), []
    for episode in range(2):
        actions = rng.uniform(-1, 1, (150, 1))
        speeds = np.cumsum(rng.normal(0, 0.4, (151, 2)), axis=0) + np.array([4, -5])
        a, b = np.cumsum(0.025 * (speeds + np.roll(speeds, 1, axis=0)), axis=0).T
        goal = np.full(151, rng.normal())
        to_goal = goal - np.cos(a) - 2 * np.cos(a + b)
        sensed = np.column_stack([np.cos(a), 3 * np.sin(a), np.degrees(b), speeds, to_goal, goal])
        sensed = rng.normal(sensed, noise)
        sensed[:, 2] %= 360
        rest = [np.arange(151) / 150, np.append(0, 7 * actions), 0 * a]
        path = np.column_stack([sensed, *rest])[:, order]
        parts.append(rows_of(path, actions, terminated=True, episode=episode))
    low, high = unbounded(10)
    low[:3], high[:3] = (-1, -3, 0), (1, 3, 360)
    rows, place = joined(parts), np.argsort(order)

    space = infer(rows, low[order], high[order])
    assert space.pairs.tolist() == [sorted(place[:2])] and space.wraps.tolist() == [True, True]
    speed_of = dict(zip(space.entries[space.positions], space.entries[space.speeds], strict=True))
    assert speed_of == {min(place[:2]): place[3], place[2]: place[4]}
    assert (space.derived.tolist(), sorted(space.goals)) == ([place[5]], sorted(place[[6, 9]]))
    assert (space.clock.entry, space.deadline, space.entries[-1]) == (place[7], 150, place[8])
    assert space.dt == pytest.approx(0.05, rel=0.01)
    again = space.observations(space.states(rows.after), space.context(rows.after), rows.step + 1)
    np.testing.assert_allclose(again, rows.after, atol=1e-6 + 30 * noise)


def test_angles_from_the_ground_become_the_joints_own():
    speeds = np.cumsum(np.random.default_rng(0).normal(0, 0.3, (100, 2)), axis=0)
    joints = np.cumsum(0.01 * (speeds + np.roll(speeds, 1, axis=0)), axis=0) + 1
    ground = joints.cumsum(axis=1)
    path = np.hstack([np.cos(ground), np.sin(ground), speeds])
    states = infer(rows_of(path)).states(path)
    np.testing.assert_allclose(np.cos(states[:, :2] - joints), 1, atol=1e-9)
    np.testing.assert_allclose(states[:, 2:], speeds)


@pytest.mark.parametrize(("substeps", "implicit"), [(1, False), (1, True), (2, True), (4, True)])
def test_a_simulator_s_euler_steps_are_matched(substeps, implicit):
    actions, path = np.random.default_rng(0).uniform(-1, 1, (80, 1)), [(0.5, 0.0)]
    for action in actions[:, 0]:
        (q, v), h = path[-1], 0.06 / substeps
        for _ in range(substeps):
            new = v + h * (8 * action - 9 * np.sin(q))
            q, v = q + h * (new if implicit else v), new
        path.append((q, v))
    belief = believe(rows := rows_of(np.array(path), actions))
    assert (belief.space.euler, belief.space.implicit) == (substeps, implicit)
    assert np.abs(belief.motion.errors(rows)).max() < 2e-3


def test_an_inference_is_given_up_when_the_data_contradict_it():
    angle = np.linspace(0, 2, 40) ** 2
    path = np.column_stack([np.cos(angle), np.sin(angle), np.ones(40)])
    assert len((space := infer(rows_of(path))).pairs) == len(space.goals) == 1
    later = rows_of(path * np.linspace(1, 3, 40)[:, None] ** 2, episode=2)
    assert len((space := infer(joined([rows_of(path), later]))).pairs) == len(space.goals) == 0


def test_a_saturating_copy_of_one_action_is_no_angle_and_no_collision():
    actions = np.random.default_rng(0).normal(0, 1.2, (100, 2)).clip(-1, 1)
    rows, bounds = (
        rows_of(np.vstack([[0], 30 * actions[:, :1]]), actions),
        np.array([[-30.0], [30]]),
    )
    space = infer(rows, *bounds)
    assert space.angles == 0
    assert not clipped(*space.transitions(rows), state_bounds(space, rows, *bounds)).any()


def test_steps_of_over_half_a_turn_are_not_taken_for_steps_back():
    speeds = 4.5 * np.linspace(0, 1, 100) ** 2
    angles = np.cumsum(speeds) - speeds
    rows = rows_of(np.column_stack([np.cos(angles), np.sin(angles), speeds]))
    before, _, after = infer(rows).transitions(rows)
    np.testing.assert_allclose((after - before)[:, 0], speeds[:-1], atol=1e-9)


def test_one_failure_is_no_deadline_but_two_at_the_same_time_are():
    first, second = (rows_of(np.arange(11.0)[:, None], terminated=True, episode=k) for k in (1, 2))
    assert infer(first).deadline is None
    assert infer(joined([first, second])).deadline == 10


def test_a_rail_leaves_the_rest_of_the_model_exact(systems):
    belief = believe(played(systems.cart_pole(rail=0.7), episodes=3, hold=10))
    assert belief.space.entries.tolist() == [2, 1, 0, 3] and belief.space.angles == 1
    np.testing.assert_allclose(belief.stops[:, 1], [-0.7, 0.7], atol=0.04)
    free = played(systems.cart_pole(), size=0.5)
    free = free.take(np.abs(free.after[:, 1]) < 0.6)
    assert np.abs(belief.motion.errors(free)).max() < 1e-3 * np.abs(free.after - free.before).max()


def test_no_stop_is_found_where_there_is_none(systems):
    assert np.isinf(believe(played(systems.cart_pole(), episodes=3, hold=10)).stops).all()


@pytest.mark.parametrize("error", [0.5, 9999.0])
def test_a_few_wrong_readings_leave_the_model_exact(systems, error):
    clean = played(systems.pendulum(lambda *_: 0), episodes=2)
    rows = clean._replace(before=clean.before.copy(), after=clean.after.copy())
    for k in (30, 140):
        rows.after[k, 0] = rows.before[k + 1, 0] = clean.after[k, 0] + error
    motion = believe(rows).motion
    assert sum(map(len, motion.aside.values())) == 4
    assert np.abs(motion.errors(clean)).max() < 1e-3


def test_a_smooth_excursion_is_no_glitch():
    path = 1e-3 * np.random.default_rng(0).normal(size=(200, 1)).cumsum(axis=0)
    path += 3 * np.exp(-(((np.arange(200)[:, None] - 150) / 4) ** 2))
    path[40] += 20
    assert np.flatnonzero(glitches(rows_of(path), *unbounded(1))).tolist() == [39, 40]


@pytest.mark.parametrize("matters", [False, True])
def test_a_goal_enters_the_dynamics_only_on_evidence(systems, matters):
    env = systems.System(
        lambda rng: [0, 0, rng.uniform(0.5, 2)],
        lambda x, u: [x[1], u[0] * (x[2] if matters else 1) - x[0], 0],
        lambda x, t: x,
        lambda *_: 0,
        steps=20,
    )
    belief = believe(played(env, episodes=12, hold=1))
    assert belief.space.goals.tolist() == [2] * (not matters)


def test_thinning_drops_repeats_and_keeps_rare_rows():
    rng = np.random.default_rng(0)
    rare = rng.uniform(-5, 5, (20, 2))
    states = np.vstack([rare, np.zeros((200, 2)), rng.normal(0, 1e-3, (201, 2))])
    experience = Experience(2, 1, capacity=50)
    experience.extend(rows_of(states)._replace(after=states[:-1] + 1))
    experience.thin()
    kept = experience.rows
    assert kept.size == 50 and kept.follows[-5:].all()
    np.testing.assert_array_equal(kept.before[:20], rare)
    np.testing.assert_array_equal(kept.after, kept.before + 1)


def test_thinning_takes_few_passes_over_exact_repeats(monkeypatch):
    passes, real = [], experience_module.KDTree
    monkeypatch.setattr(experience_module, "KDTree", lambda x: passes.append(1) or real(x))
    experience = Experience(2, 1, capacity=50)
    experience.extend(rows_of(np.ones((801, 2))))
    experience.thin()
    assert len(experience) == 50 and len(passes) < 20
