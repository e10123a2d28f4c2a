import copy
import multiprocessing
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode

from motorlearn.envs.kernels.blocks import LANES

NOISY = {"start_noise": 0.1, "torque_noise": 0.1, "sensor_noise": 0.1}
OPTIONS = {
    "OneLinkArm": NOISY | {"goal": "random", "control": "torque_rate"},
    "TwoLinkArm": NOISY | {"goal": "random"},
    "TwoLinkCircle": NOISY,
    "SwingUp": NOISY,
    "SwingUpBalance": NOISY,
    "Basketball": {"distance": (3, 7), "feedback": "distance"},
    "RacquetBounce": {},
    "RunningMachine": {"speeds": "random"},
    "RunningMachineTorque": {"speeds": "random"},
}


def pair(name, count, mode=AutoresetMode.NEXT_STEP, **options):
    name, options = f"motorlearn/{name}-v0", OPTIONS[name] | options
    native = gym.make_vec(name, count, autoreset_mode=mode, **options)
    sync = gym.make_vec(name, count, "sync", {"autoreset_mode": mode}, **options)
    assert native.metadata["autoreset_mode"] == mode
    assert type(native).__name__ == "MotorVectorEnv"
    return native, sync


def agree(envs, call):
    ours, theirs = (call(env) for env in envs)
    assert data_equivalence(ours, theirs, exact=True), (ours, theirs)
    return ours


def run_both(envs, steps):
    rng, count = np.random.default_rng(0), envs[0].num_envs
    for step in range(steps):
        actions = rng.uniform(-1.2, 1.2, envs[0].action_space.shape).astype(np.float32)
        _, _, terminated, truncated, _ = agree(envs, lambda env, a=actions: env.step(a))
        mask = (rng.random(count) < 0.3) & (step % 25 == 3)  # So that episodes end apart
        if envs[0].metadata["autoreset_mode"] == AutoresetMode.DISABLED:
            mask |= terminated | truncated
        if mask.any():
            seed = step if step % 2 else None
            agree(envs, lambda env, s=seed, m=mask: env.reset(seed=s, options={"reset_mask": m}))


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("mode", AutoresetMode)
def test_native_vectors_match_sync_to_the_bit(name, mode):
    envs = pair(name, 9, mode, max_episode_steps=20 if "Swing" in name else None)
    agree(envs, lambda env: env.reset(seed=5))
    run_both(envs, 70)
    agree(envs, lambda env: env.reset(seed=[None, 4, 4, None, 2**63, 0, 1, 2, 3]))
    run_both(envs, 5)
    agree(envs, lambda env: env.reset())


@pytest.mark.parametrize("name", OPTIONS)
def test_vectors_that_span_blocks_match_sync_to_the_bit(name):
    envs = pair(name, 2 * LANES + 11, max_episode_steps=12)
    agree(envs, lambda env: env.reset(seed=5))
    run_both(envs, 30)
    assert envs[0].state.tolist() == [env.unwrapped.state.tolist() for env in envs[1].envs]


@pytest.mark.parametrize(
    ("options", "cuts"),
    [({}, 1), ({"max_episode_steps": None}, 1), ({"max_episode_steps": -1}, 0)],
)
def test_time_limits_match_sync(options, cuts):
    envs = pair("SwingUpBalance", 1, **options)
    agree(envs, lambda env: env.reset(seed=0))
    assert sum(agree(envs, lambda env: env.step(np.ones((1, 1))))[3][0] for _ in range(260)) == cuts


def test_given_states_and_frames_match_sync():
    envs = pair("TwoLinkArm", 2, render_mode="rgb_array")
    agree(envs, lambda env: env.reset(seed=0, options={"state": [1, 2, 3, 4]}))
    assert envs[0].state.tolist() == [[1, 2, 3, 4]] * 2
    run_both(envs, 8)
    agree(envs, lambda env: env.render())


def test_bad_calls_change_nothing_and_results_are_the_callers_own():
    envs = native, _ = pair("TwoLinkArm", 3)
    with pytest.raises(gym.error.ResetNeeded):
        native.step(np.zeros((3, 2)))
    agree(envs, lambda env: env.reset(seed=0))
    kept = agree(envs, lambda env: env.step(np.broadcast_to(9.0, (3, 2))))
    copies = copy.deepcopy(kept)
    for call, cause in [
        (lambda: native.step([[0, 0], [0, 0], [0, np.nan]]), "row 2"),
        (lambda: native.step(np.zeros((2, 3))), "shape"),
        (lambda: native.reset(seed=[1, 2]), "3 entries"),
        (lambda: native.reset(seed=[1, 2, -3]), "seed"),
        (lambda: native.reset(options={"reset_mask": [0, 1, 1]}), "booleans"),
        (lambda: native.reset(options={"mask": 1}), "reset_mask"),
        (lambda: gym.make_vec("motorlearn/SwingUp-v0", 10**9), "num_envs"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
    run_both(envs, 2)
    assert data_equivalence(kept, copies, exact=True)
    for array in (*kept[:4], *kept[4].values()):
        array[:] = 1
    run_both(envs, 2)
    run_both((native, pickle.loads(pickle.dumps(native))), 60)


def test_disabled_autoreset_refuses_to_step_an_ended_episode():
    envs = gym.make_vec("motorlearn/Basketball-v0", 2, autoreset_mode="Disabled")
    envs.reset()
    envs.step(np.zeros((2, 2)))
    envs.reset(options={"reset_mask": np.array([True, False])})
    with pytest.raises(gym.error.ResetNeeded):
        envs.step(np.zeros((2, 2)))


def large_step(threads):
    count = 20_001
    envs = gym.make_vec("motorlearn/TwoLinkArm-v0", count, threads=threads, **NOISY)
    envs.reset(seed=0)
    actions = np.random.default_rng(0).uniform(-1, 1, (count, 2))
    with pytest.raises(ValueError, match=f"row {count - 1}"):
        envs.step(np.r_[actions[1:], [[np.inf, 0]]])
    return envs.step(actions)


needs_fork = pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods(), reason="This system cannot fork."
)


@needs_fork
def test_threads_change_nothing_even_after_a_fork():
    expected = large_step(1)
    assert data_equivalence(large_step(2), expected, exact=True)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert data_equivalence(pool.apply_async(large_step, [2]).get(60), expected, exact=True)


@pytest.mark.parametrize("context", [pytest.param("fork", marks=needs_fork), "spawn"])
def test_async_vectors_run(context):
    name = "motorlearn/TwoLinkArm-v0"
    workers = gym.make_vec(name, 2, "async", {"context": context}, **NOISY)
    envs = gym.make_vec(name, 2, **NOISY), workers
    agree(envs, lambda env: env.reset(seed=0))
    agree(envs, lambda env: env.step(np.ones((2, 2), dtype=np.float32)))
    workers.close()
