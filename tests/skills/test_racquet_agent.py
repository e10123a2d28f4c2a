from functools import cache

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import motorlearn
from motorlearn.agents.racquet.model import Bounce, Hits
from motorlearn.agents.racquet.plan import Racquet, mean_return
from motorlearn.agents.racquet.thesis import hit_costs, mirrored_step
from motorlearn.scripts.benchmarks.skills_problems import RACQUET, STEEPEST_STABLE, hit_acceleration


@cache
def trained(steps, name="hyperbf", method="bounce", **options):
    return motorlearn.make_agent(name, gym.make(RACQUET, **options), 0, method=method).learn(steps)


def score(agent, **options):
    return motorlearn.evaluate(agent, gym.make(RACQUET, **options), episodes=1000).mean_return


@pytest.mark.parametrize("name", ["hyperbf", "lwr"])
def test_gravity_and_restitution_are_learned_from_hits(name):
    options = {"height": 0.6, "restitution": 0.75}
    agent = trained(2000, name, **options)
    assert agent.bounce == pytest.approx((-9.81 / 2, 0, -0.75, 1.75), abs=0.01)
    assert score(agent, **options) > 18


@pytest.mark.parametrize(
    ("method", "least"), [("bounce", 13.7), ("expected_cost", 11), ("direct", 7)]
)
def test_a_blind_profile_covers_the_stroke_and_slows_through_the_hit(method, least):
    agent = trained(5000, method=method, observe_ball=False)
    assert agent.profile.sum() * agent.task.dt == pytest.approx(agent.task.stroke)
    assert np.abs(agent.profile).max() <= agent.task.speed_limit
    assert STEEPEST_STABLE < hit_acceleration(agent) < 0
    assert score(agent, observe_ball=False) > least


def test_seeing_the_ball_beats_any_blind_profile():
    assert score(trained(1000)) > 14.8


def test_every_stored_hit_happened_in_its_own_trial():
    env, seen = gym.make(RACQUET), []

    class Watching(gym.Wrapper):
        def step(self, action):
            *rest, info = self.env.step(action)
            if np.isfinite(info.get("hit_phase", np.nan)):
                seen.append([agent.trials, info["hit_phase"], action[0] * agent.task.speed_limit])
            return *rest, info

    agent = motorlearn.make_agent("hyperbf", Watching(env), 0)
    hits = agent.learn(600).hits
    assert agent.trials > 1
    assert np.column_stack([hits.trial, hits.time % 1, hits.velocity]) == pytest.approx(
        np.array(seen)
    )


@pytest.mark.parametrize("rebound", [1e300, np.nan])
def test_a_wild_model_still_gives_legal_actions(rebound):
    agent = motorlearn.make_agent("hyperbf", RACQUET, 0)
    agent.bounce = Bounce(-4.9, rebound, rebound, 1.9)
    actions = agent.predict(np.random.default_rng(0).uniform(0, 1, (50, 4)))[0]
    assert (np.abs(actions) <= 1).all()


def test_actions_that_are_not_velocities_are_never_taken_for_them():
    shifted = gym.wrappers.RescaleAction(gym.make(RACQUET), np.float32(2), np.float32(10))
    assert motorlearn.make_agent("hyperbf", shifted).world.kind == "general"
    shifted.task = shifted.unwrapped.task
    with pytest.raises(ValueError, match="centred on 0"):
        motorlearn.make_agent("hyperbf", shifted)


def test_planning_with_the_true_numbers_matches_the_environment():
    env = gym.make(RACQUET, observe_ball=False)
    task, profile = env.unwrapped.task, np.linspace(1.2, -0.7, 20, dtype=np.float32) * 1.0
    racquet, bounce = Racquet.of(task, -task.stroke / 2), Bounce(-9.81 / 2, 0.0, -0.9, 1.9)
    for height in np.linspace(0.05, 2.0, 12):
        env.reset(options={"state": [racquet.home, height, 0.0]})
        total = 0.0
        for step in range(task.horizon):
            _, reward, lost, *_ = env.step([profile[step % 20] / task.speed_limit])
            total += reward
            if lost:
                break
        planned = mean_return(bounce, racquet, profile.astype(float), np.array([[0.0, height]]))
        assert planned == pytest.approx(total, abs=1e-3)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.floats(0, 0.999), st.floats(-2, 2)), max_size=20), st.integers(3, 6))
def test_the_direct_rule_keeps_the_stroke_and_the_limit(changes, bins):
    profile = np.full(bins, 0.25)
    for phase, change in changes:
        profile = mirrored_step(profile, phase, change, 2.5)
    assert profile + profile[::-1] == pytest.approx(0.5)
    assert np.abs(profile).max() <= 2.5 + 1e-12


def test_a_hit_is_charged_for_the_next_one_of_its_own_trial():
    trial, time, lost = [1, 1, 1, 2, 2], [0.2, 1.7, 2.5, 0.4, 1.5], [0, 0, 1, 0, 0]
    X, costs = hit_costs(Hits(*np.array([trial, time, [0] * 5, [1] * 5, lost], dtype=float)))
    assert X[:, 0] == pytest.approx([0.2, 0.7, 0.5, 0.4])
    assert costs == pytest.approx([0.04, 0, 0.75**2, 0])


@pytest.mark.parametrize("sees", [False, True])
def test_runs_repeat_carry_on_and_survive_saving(sees, tmp_path):
    env = gym.make(RACQUET, observe_ball=sees)
    whole, parts = trained(1000, observe_ball=sees), motorlearn.make_agent("hyperbf", env, 0)
    env.observation_space.seed(0)
    anywhere = np.array([env.observation_space.sample() for _ in range(200)])
    observations = np.vstack([anywhere, anywhere * [1, 0.1, 0.002, 0.005][: anywhere.shape[1]]])
    parts.learn(333).predict(observations, deterministic=False)
    actions = parts.learn(667).predict(observations)[0]
    assert np.array_equal(actions, whole.predict(observations)[0])
    assert np.array_equal(actions[-1], whole.predict(observations[-1])[0])
    assert (np.abs(actions) <= 1).all()

    whole.save(tmp_path / "agent.npz")
    loaded = motorlearn.load_agent(tmp_path / "agent.npz")
    assert np.array_equal(actions, loaded.predict(observations)[0])
    assert len(loaded.learn(200).hits.time) > len(whole.hits.time)
    with pytest.raises(ValueError, match="different task"):
        motorlearn.load_agent(
            tmp_path / "agent.npz", gym.make(RACQUET, observe_ball=sees, height=2)
        )
