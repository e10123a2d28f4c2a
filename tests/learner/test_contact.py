"""Learning with contact: the networks, when they are chosen, and the agent that has them."""

from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import motorlearn
from motorlearn.agents.dynamics.replay import Moments
from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.learner import contact_agent, contact_diagnosis, value_learner
from motorlearn.agents.learner.actor_critic import Aims
from motorlearn.agents.learner.contact_contest import compare_models
from motorlearn.agents.learner.experience import Experience


@pytest.fixture
def hasty(monkeypatch):
    monkeypatch.setattr(contact_agent, "WARM_UP", 30)
    monkeypatch.setattr(contact_agent, "_HEAD_START", 1)
    monkeypatch.setattr(value_learner, "ROUNDS", 1)


def pusher(systems, **options):
    """A hand moves at the speed commanded. A crate, which is to go far, moves only when pushed."""
    return systems.System(
        lambda rng: [0, 0.2],
        lambda x, u: [2 * u[0], 30 * max(x[0] - x[1], 0)],
        lambda x, t: x,
        lambda x, u, t: -abs(x[1] - 0.8),
        steps=25,
        **options,
    )


def practised(env, steps=40, **options):
    return motorlearn.make_agent("hyperbf", env, 0, contact=True, **options).learn(steps)


def contest(env):
    """Both kinds of model on 240 steps of smooth random actions."""
    agent = practised(env, 240)
    return compare_models(agent.fitter, agent.rows, agent.fitter.first_hypothesis, 0)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=6), st.integers(0, 99))
def test_moments_do_not_depend_on_how_rows_arrive(counts, seed):
    rows = np.random.default_rng(seed).normal(1e6, [1e-2, 5], (sum(counts) + 2, 2))
    moments = Moments(2)
    for part in np.split(rows, np.cumsum(counts)):
        moments.add(part)
    assert moments.mean == pytest.approx(rows.mean(axis=0), rel=1e-14)
    assert moments.spread(np.inf) == pytest.approx(rows.std(axis=0), rel=1e-5)
    assert np.array_equal([moments.low, moments.high], [rows.min(axis=0), rows.max(axis=0)])


def test_a_full_store_keeps_the_latest_steps_and_leaves_old_views_alone():
    experience, views = Experience(1, 1, capacity=50), []
    for k in range(170):
        experience.add([k], [0], [k + 1], 0.0, False, 1, k)
        experience.keep_latest()
        views.append(experience.rows)
    for k, rows in enumerate(views):
        assert rows.before[:, 0].tolist() == [*range(max(k - 49, 0), k + 1)]


def test_the_policy_climbs_the_true_gradient_of_its_imagined_return(systems, hasty):
    agent = practised(pusher(systems, ends=lambda x, t: abs(x[0]) > 0.4), 60)
    learner, rng = agent.networks.actor_critic, np.random.default_rng(0)
    assert learner.outcome.terminates
    states = learner.motion.standardised(agent.rows.before[:32])
    noises, aims = rng.standard_normal((5, 32, 1), np.float32), Aims(0.7, 0.4, 1.0)
    learner.actor.log_temperature, network = -50, learner.actor._optimiser.network
    rollout = learner.imagine(states, noises, aims, None)
    factors = learner.discount * (1 - 4.5 / 16) * rollout.outcomes.survival.reshape(4, 32)
    weights = np.cumprod(np.vstack([np.ones(32), factors]), axis=0).astype(np.float32)
    learner.add_policy_gradient(rollout, weights, aims)

    gradient, start = -network.gradient, network.parameters.copy()
    for part in np.array_split(np.arange(len(start)), [400, len(start) - 258]):
        step, returns = np.zeros_like(start), []
        step[part] = 0.003 * gradient[part] / np.linalg.norm(gradient[part])
        for sign in (1, -1):
            network.parameters[:] = start + sign * step
            returns.append(learner.imagine(states, noises, aims, None).returns[0].sum(dtype=float))
        assert (returns[0] - returns[1]) / 2 == pytest.approx(gradient @ step, rel=0.03)


def test_it_learns_to_push_a_crate_to_its_mark(systems, monkeypatch):
    monkeypatch.setattr(contact_agent, "WARM_UP", 150)
    monkeypatch.setattr(contact_agent, "_HEAD_START", 20)
    monkeypatch.setattr(value_learner, "NOVELTY", 0.0)  # which would last for 2,000 steps
    agent, env = practised(pusher(systems), 250), pusher(systems)
    # Doing nothing earns −15, and a crate that went there at the hand's top speed −3.
    assert motorlearn.evaluate(agent, env, 1).mean_return > -6
    assert env.x[1] == pytest.approx(0.8, abs=0.15)


def test_impacts_call_for_networks_and_noise_does_not(systems):
    assert contest(gym.make("motorlearn/RunningMachineTorque-v0")).favours_network
    assert contest(systems.pendulum(lambda x, u, t: 0.0)).favours_smooth
    noisy = contest(systems.pendulum(lambda x, u, t: 0.0, noise=0.1))
    assert noisy.smooth > 0.15 and not noisy.favours_network


def test_it_turns_to_networks_and_back_as_held_out_errors_say(systems, hasty, monkeypatch):
    monkeypatch.setattr(contact_agent, "LARGE", 2)
    monkeypatch.setattr(contact_agent, "SECOND_CHANCES", (60,))
    env = systems.pendulum(lambda x, u, t: np.cos(x[0]))
    agent = motorlearn.make_agent("hyperbf", env, 0, restarts=0, horizon=5).learn(59)
    assert agent.model is agent.networks is not None and agent.experience.capacity == 50_000
    assert agent.learn(3).model is agent.belief is not None and agent.experience.capacity == 2000


def test_a_saved_agent_acts_learns_and_exports_as_the_original(systems, hasty, tmp_path):
    agent = practised(pusher(systems), 50)
    agent.save(tmp_path / "a.npz")
    loaded = motorlearn.load_agent(tmp_path / "a.npz", pusher(systems))
    seen = agent.rows.before[::10]
    agent.abandon_episode()
    for _ in range(2):
        assert np.array_equal(agent.predict(seen)[0], loaded.predict(seen)[0])
        agent.learn(3), loaded.learn(3)

    fast = motorlearn.load_agent(tmp_path / "a.npz", pusher(systems), feedback="policy")
    fast.export(tmp_path / "a.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "a.onnx")
    exported = session.run(None, {"observation": seen.astype(np.float32)})[0]
    assert exported == pytest.approx(fast.predict(seen)[0], abs=1e-5)

    smooth = motorlearn.load_agent(tmp_path / "a.npz", pusher(systems), contact=False, restarts=0)
    assert smooth.networks is None and smooth.belief is not None and smooth.rows.size == 50


def test_the_largest_spaces_keep_to_a_time_budget(hasty, monkeypatch):
    """The clock is a stand-in, which each pass through a network moves on by 0.1 ms."""
    from motorlearn.agents.models.perceptron import Perceptron

    clock, forward = [0.0], Perceptron.forward

    def slow(network, x):
        clock[0] += 1e-4
        return forward(network, x)

    monkeypatch.setattr(Perceptron, "forward", slow)
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    monkeypatch.setattr(value_learner, "ROUNDS", 3)
    agent = motorlearn.make_agent(
        "hyperbf",
        seed=0,
        observation_space=spaces.Box(-np.inf, np.inf, (64,), float),
        action_space=spaces.Box(-1, 1, (20,)),
        contact=True,
        time_budget=0.003,
        horizon=50,
    )
    times, path = [], np.random.default_rng(0).normal(size=(46, 64))
    for before, after in pairwise(path):
        began = clock[0]
        agent.act(before)
        agent.observe(after, after[0])
        times.append(clock[0] - began)
    began = clock[0]
    agent.predict(path[0])
    assert 0.002 < max(times) <= 0.003 and 0.002 < clock[0] - began <= 0.003
    assert agent.networks.actor_critic._optimiser.steps > 3


def test_its_diagnosis_is_of_held_out_steps(systems, hasty, monkeypatch, tmp_path):
    monkeypatch.setattr(contact_diagnosis, "_UPDATES", 200)
    agent = practised(pusher(systems), 10)
    with pytest.raises(ValueError, match="still acting at random"):
        agent.diagnose()
    diagnosis = agent.learn(50).diagnose()
    assert np.array_equal(diagnosis.rewards[0], agent.rows.rewards[45:])
    assert "a value and a policy" in str(diagnosis) and 0 < diagnosis.errors[0, 0] < 0.5


@pytest.mark.parametrize(
    ("name", "env", "options", "message"),
    [
        ("hyperbf", "CartPole-v1", {"contact": True}, "discrete actions"),
        ("hyperbf", "SwingUp", {"contact": True}, "describe=False"),
        ("lagrangian", "Pendulum-v1", {"contact": True}, "the lagrangian agent"),
        ("lwr", "Pendulum-v1", {"contact": True, "feedback": "lqr"}, "feedback='lqr'"),
        ("lwr", "Pendulum-v1", {"contact": True, "realtime": True}, "set time_budget"),
        ("lwr", "Pendulum-v1", {"contact": "yes"}, "True or False"),
        ("lwr", "Pendulum-v1", {"time_budget": 0.01}, "needs contact=True"),
        ("lwr", "Pendulum-v1", {"contact": True, "time_budget": 0}, "above 0"),
    ],
)
def test_what_networks_cannot_serve_is_refused(name, env, options, message):
    with pytest.raises(ValueError, match=message):
        motorlearn.make_agent(name, env, **options)


@pytest.mark.parametrize(
    ("usual", "endings", "goal"),
    [(0, [1], True), (-1, [0], True), (1, [-100, -100, 100], True), (1, [0, 3], False)],
)
def test_no_bonus_puts_off_a_goal_that_ends_the_episode(usual, endings, goal):
    rng, count = np.random.default_rng(0), 50 + len(endings)
    before, actions, after = rng.normal(size=(3, count, 1))
    rewards, step = np.append(np.full(50, usual), endings), np.arange(count)
    networks = value_learner.ValueLearner(1, 1, None, rng)
    networks.see(Rows(before, actions, after, rewards, step >= 50, 0 * step, step))
    novelty, shaping, survival, _ = networks.aims
    assert [novelty > 0, shaping > 0, survival > 0] == [not goal] * 3


def earlier(pay, count=300):
    """Steps of a point that stays put."""
    actions = np.random.default_rng(0).uniform(-1, 1, (count, 1))
    seen = np.random.default_rng(1).normal(size=(count + 1, 1))
    return [{"observations": seen, "actions": actions, "rewards": pay * actions[:, 0]}]


def paid_for_pushing(systems):
    return systems.System(
        lambda rng: [0], lambda x, u: [0], lambda x, t: x, lambda x, u, t: u[0], noise=1.0
    )


@pytest.mark.parametrize("pay", [1, -1])
def test_earlier_rewards_count_until_its_own_contradict_them(systems, hasty, monkeypatch, pay):
    monkeypatch.setattr(contact_agent, "_HEAD_START", 60)
    agent = practised(paid_for_pushing(systems), 11, model=earlier(pay))
    assert np.isnan(agent.rows.rewards[:300]).all() == (pay < 0)
    assert agent.predict(np.zeros(1))[0] > 0.3


def test_it_lends_its_steps_and_relearns_under_a_new_reward(systems, hasty, monkeypatch, tmp_path):
    env = paid_for_pushing(systems)
    agent = practised(env, 1, model=earlier(1))
    assert motorlearn.make_agent("lwr", env, contact=True, model=agent).rows.size == 301
    agent.save(tmp_path / "a.npz")
    monkeypatch.setattr(contact_agent, "_HEAD_START", 60)
    loaded = motorlearn.load_agent(tmp_path / "a.npz", env, reward=lambda o, a, n: -99 * a[:, 0])
    assert loaded.predict(np.zeros(1))[0] < -0.3


@pytest.mark.parametrize("step", [5, 35])
def test_a_glitch_leaves_the_scale_of_its_entry_alone(systems, hasty, step):
    env = systems.pendulum(lambda x, u, t: 0.0, steps=200)
    env.show = lambda x, t: [x[1], 9999 if t == step else np.sin(x[0]), np.cos(x[0])]
    assert practised(env, 60).networks.motion.scale[1] < 1
