"""Evaluating, loading and carrying on are right for any wrappers, key order or hidden state."""

import copy
import pickle
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from hypothesis import given, settings
from hypothesis import strategies as st

import motorlearn
from motorlearn.agents.batch import BatchAgent
from motorlearn.agents.stepwise import StepwiseAgent
from motorlearn.agents.vectors import native_vector
from motorlearn.agents.world import World, layers
from motorlearn.scripts.playback.episode import record

RACQUET, ARM = "motorlearn/RacquetBounce-v0", "motorlearn/OneLinkArm-v0"


class Reflex(BatchAgent):
    """Every entry of an observation moves its action."""

    told = "Nothing."
    _explore = _observe = None

    def __init__(self, env):
        super().__init__("reflex", World.of(env), None, 0, env)

    def _best_actions(self, observations):
        wobble = np.clip([row @ np.arange(1, len(row) + 1) for row in observations], -9, 9)
        return (0.1 + 0.01 * wobble)[:, None]


class Keeper(StepwiseAgent):
    told = "Nothing."

    def __init__(self, env):
        super().__init__("keeper", World.of(env), None, 0, env)
        self.kept = []

    def _explore(self, observation):
        return np.zeros(self.world.action_space.shape)

    def _observe(self, transition):
        self.kept.append(transition)


def plain_loop(agent, env, seed):
    observation, total, ended = env.reset(seed=seed)[0], 0.0, False
    while not ended:
        observation, reward, *endings, _ = env.step(agent.predict(observation)[0])
        total, ended = total + float(reward), any(endings)
    return total


def limit(steps):
    return lambda env: wrappers.TimeLimit(env, steps)


LIMITS = st.sampled_from([limit(3), limit(11), limit(1000), wrappers.OrderEnforcing])
OTHERS = st.sampled_from(
    [
        wrappers.Autoreset,
        wrappers.FlattenObservation,
        wrappers.NormalizeObservation,
        wrappers.NormalizeReward,
        lambda env: wrappers.ClipReward(env, -0.5, 0.5),
        lambda env: wrappers.DelayObservation(env, 1),
        lambda env: wrappers.FrameStackObservation(env, 2),
        lambda env: wrappers.MaxAndSkipObservation(env, 2),
        lambda env: wrappers.RecordEpisodeStatistics(env, stats_key=f"layer {len(layers(env))}"),
        lambda env: wrappers.RescaleAction(env, np.float32(0), np.float32(1)),
        lambda env: wrappers.StickyAction(env, 0.3),
        lambda env: wrappers.TransformReward(env, lambda reward: reward + 1),
    ]
)


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.sampled_from([(RACQUET, {}), (ARM, {"start_noise": 0.1}), ("Pendulum-v1", {})]),
    st.lists(LIMITS, max_size=3) | st.lists(LIMITS | OTHERS, max_size=4),
    st.integers(0, 1000),
)
def test_each_episode_earns_what_a_plain_loop_gives_however_many_there_are(base, stack, seed):
    def make():
        env = gym.make(base[0], max_episode_steps=25, **base[1])
        for wrap in stack:
            env = wrap(env)
        return env

    agent, twin = Reflex(env := make()), make()
    for each in (env, twin):
        plain_loop(agent, each, 0)  # Any running statistics have now seen something.
    for layer in layers(twin):
        layer.update_running_mean = False
    expected = [plain_loop(agent, twin, seed + i) for i in range(9)]
    for episodes in (9, 2):
        found = motorlearn.evaluate(agent, env, episodes, seed).returns
        np.testing.assert_allclose(found, expected[:episodes], rtol=1e-9)


@pytest.mark.parametrize(("outer", "steps"), [(1000, 400), (30, 30)])
def test_the_tightest_time_limit_holds_in_copies_and_after_loading(outer, steps, tmp_path):
    env = wrappers.TimeLimit(gym.make(RACQUET), outer)
    agent = motorlearn.make_agent("hyperbf", env, seed=0).learn(600)
    seven, eight = (motorlearn.evaluate(agent, env, episodes) for episodes in (7, 8))
    assert seven.returns == pytest.approx(eight.returns[:7]) and eight.lengths.max() == steps
    agent.save(tmp_path / "agent.npz")
    assert motorlearn.load_agent(tmp_path / "agent.npz").env.spec.max_episode_steps == steps


def double_rewards(env):
    step = env.step
    env.step = lambda action: (lambda o, r, *rest: (o, 2 * r, *rest))(*step(action))


def change_physics(env):
    env.unwrapped.parameters["restitution"] = 0.5


@pytest.mark.parametrize("alter", [double_rewards, change_physics])
def test_an_environment_that_was_altered_in_place_is_never_copied(alter, tmp_path):
    agent = motorlearn.make_agent("random", env := gym.make(RACQUET), seed=0).learn(3)
    assert native_vector(env, 8) is not None
    alter(env)
    expected = [plain_loop(Reflex(env), env, seed) for seed in range(8)]
    assert motorlearn.evaluate(Reflex(env), env, 8).returns.tolist() == expected
    agent.learn(1).save(tmp_path / "agent.npz")
    assert motorlearn.load_agent(tmp_path / "agent.npz").env is None


def test_constants_that_were_set_after_making_are_loaded(tmp_path):
    env = gym.make("Pendulum-v1", max_episode_steps=20)
    env.unwrapped.g, env.unwrapped.l = 2, 0.5
    agent = motorlearn.make_agent("random", env, seed=0).learn(3)
    agent.save(tmp_path / "agent.npz")
    loaded = motorlearn.load_agent(tmp_path / "agent.npz")
    assert plain_loop(agent, loaded.env, 0) == plain_loop(agent, env, 0)


def keyed(order):
    """A pendulum whose parts have the same bounds, so that only their names tell them apart."""
    space = spaces.Dict([(key, spaces.Box(-8, 8, (1,))) for key in order])
    env = gym.make("Pendulum-v1", max_episode_steps=10)
    return wrappers.TransformObservation(
        env, lambda seen: {key: seen[["xyv".index(key)]] for key in order}, space
    )


@pytest.mark.parametrize("name", ["hyperbf", "sac"])
def test_the_order_of_keys_changes_no_action(name, tmp_path):
    if name == "sac":
        pytest.importorskip("sb3_contrib")
    options = {"horizon": 5} if name == "hyperbf" else {"net_arch": [8]}
    agent = motorlearn.make_agent(name, keyed("xyv"), seed=0, **options).learn(10)
    agent.save(tmp_path / "agent.npz")
    same, other = (motorlearn.load_agent(tmp_path / "agent.npz", keyed(o)) for o in ("xyv", "vxy"))
    expected = motorlearn.evaluate(agent, keyed("xyv"), 1).mean_return
    assert motorlearn.evaluate(other, keyed("yvx"), 1).mean_return == expected
    seen = keyed("yvx").reset(seed=0)[0]
    assert same.learn(3).predict(seen)[0] == other.learn(3).predict(seen)[0]


def test_keys_that_were_flattened_in_another_order_are_refused(tmp_path):
    first, second = (wrappers.FlattenObservation(keyed(order)) for order in ("xyv", "vxy"))
    (agent := motorlearn.make_agent("random", first, seed=0)).save(tmp_path / "agent.npz")
    with pytest.raises(ValueError, match=r"in the order \['v', 'x', 'y'\]"):
        motorlearn.load_agent(tmp_path / "agent.npz", second)
    with pytest.raises(ValueError, match=r"in the order \['v', 'x', 'y'\]"):
        motorlearn.evaluate(agent, second)


@pytest.mark.parametrize("run", [motorlearn.evaluate, record])
@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (lambda e: wrappers.RescaleAction(e, *np.float32([0, 1])), r"Box\(-1.0, 1.*Box\(0.0, 1"),
        (lambda e: wrappers.RescaleObservation(e, 0.0, 1.0), r"observes Box.*gives Box\(0.0, 1"),
        (lambda e: wrappers.FrameStackObservation(e, 2), r"(?s)\(4,\).*\(2, 4\)"),
        (lambda e: wrappers.NormalizeObservation(e), "observes Box.*inf"),
        (lambda e: gym.make("CartPole-v1"), r"acts in Box.*takes Discrete\(2\)"),
    ],
)
def test_other_spaces_are_refused_by_name(run, wrap, message):
    with pytest.raises(ValueError, match=message):
        run(Reflex(gym.make(RACQUET)), wrap(gym.make(RACQUET)))


def test_other_physics_and_clipped_actions_can_still_be_evaluated():
    agent, higher = Reflex(gym.make(RACQUET)), gym.make(RACQUET, height=2)
    assert higher.observation_space != agent.world.observation_space
    for env in (higher, wrappers.ClipAction(gym.make(RACQUET))):
        assert motorlearn.evaluate(agent, env, 1).mean_return == plain_loop(agent, env, 0)


class Remote(gym.Env):
    """Counts steps from each reset, in a place that none of its attributes shows."""

    observation_space = action_space = spaces.Box(0, 100, (1,))

    def __init__(self):
        self.far = {"count": 0}

    def reset(self, *, seed=None, options=None):
        self.far["count"] = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.far["count"] += 1
        return np.float32([self.far["count"]]), 0.0, False, False, {}


@pytest.mark.parametrize("in_callback", [False, True])
@pytest.mark.parametrize(
    ("use", "trials"),
    [
        (lambda env: env.reset(), 2),
        (lambda env: env.step(0), 2),
        (lambda env: env.unwrapped.reset(), 2),
        (lambda env: gym.Wrapper(env.env).reset(), 2),
        (lambda env: env.action_space.sample(), 1),
        (lambda env: copy.deepcopy(env).reset(), 1),
        (lambda env: pickle.loads(pickle.dumps(env)).reset(), 1),
    ],
)
def test_an_episode_carries_on_only_if_nobody_else_used_the_environment(use, trials, in_callback):
    agent = Keeper(env := gym.Wrapper(Remote()))
    if in_callback:
        agent.learn(5, lambda _: agent.num_timesteps != 3 or [use(env)])
    else:
        agent.learn(3), use(env), agent.learn(2)
    assert [step.next_observation - step.observation for step in agent.kept] == [1] * 5
    assert agent.trials == trials


def test_a_shallow_copy_steps_itself_and_not_the_original():
    Keeper(env := gym.make("Pendulum-v1").unwrapped).learn(1)
    before, twin = env.state.copy(), copy.copy(env)
    twin.step(np.ones(1))
    assert env.state.tolist() == before.tolist() != twin.state.tolist()


class OwnNormaliser(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.mean = np.zeros(3, np.float32)

    def observation(self, observation):
        self.mean += 0.1 * (observation - self.mean)
        return observation - self.mean


def test_evaluating_changes_no_statistics():
    env = OwnNormaliser(gym.make("Pendulum-v1", max_episode_steps=9))
    env = wrappers.NormalizeReward(wrappers.NormalizeObservation(env))

    def statistics():
        numbers = vars(env.return_rms), vars(env.env.obs_rms), env.discounted_reward
        return copy.deepcopy([numbers, env.env.env.mean, env.update_running_mean])

    agent = motorlearn.make_agent("random", env, seed=0).learn(20)
    before = statistics()
    motorlearn.evaluate(agent, env, 2), record(agent, env)
    np.testing.assert_equal(statistics(), before)


def test_an_agent_takes_its_statistics_to_a_new_wrapper(tmp_path):
    def make():
        return wrappers.NormalizeObservation(gym.make("Pendulum-v1", max_episode_steps=9))

    agent = motorlearn.make_agent("random", make(), seed=0).learn(20)
    agent.save(path := tmp_path / "agent.npz")
    expected = motorlearn.evaluate(agent, agent.env, 1).mean_return
    for each in (agent, motorlearn.load_agent(path), motorlearn.load_agent(path, make())):
        assert motorlearn.evaluate(each, fresh := make(), 1).mean_return == expected
        assert fresh.obs_rms.count < 1


def test_a_policy_from_elsewhere_is_warned_of_a_wrapper_that_has_seen_nothing():
    env = wrappers.NormalizeObservation(gym.make("Pendulum-v1", max_episode_steps=2))
    with pytest.warns(UserWarning, match="NormalizeObservation has seen nothing"):
        motorlearn.evaluate(SimpleNamespace(predict=Reflex(env).predict), env, 1)


def test_a_model_is_never_fitted_to_a_moving_scale():
    env = wrappers.NormalizeObservation(gym.make("Pendulum-v1"))
    with pytest.warns(UserWarning, match="NormalizeObservation's scale keeps moving"):
        kept = Keeper(env).learn(9).kept
    expected = Keeper(gym.make("Pendulum-v1")).learn(9).kept
    np.testing.assert_allclose([s.observation for s in kept], [s[0] for s in expected], rtol=1e-6)
    with pytest.raises(ValueError, match="OwnNormaliser's scale keeps moving"):
        Keeper(OwnNormaliser(gym.make("Pendulum-v1"))).learn(9)
