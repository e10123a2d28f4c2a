import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import motorlearn  # noqa: F401

sb3 = pytest.importorskip("stable_baselines3")

from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize  # noqa: E402

from motorlearn.agents.baselines.vec_env import VecEnvAdapter  # noqa: E402

RACQUET = "motorlearn/RacquetBounce-v0"


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("native", [True, False])
def test_it_matches_dummy_vec_env_when_episodes_end_apart(mode, native):
    options = {"vector_kwargs": {"autoreset_mode": mode}, "vectorization_mode": "sync"}
    options = {"autoreset_mode": mode} if native else options
    ours = VecEnvAdapter(gym.make_vec(RACQUET, 3, max_episode_steps=40, **options))
    theirs = DummyVecEnv([lambda: gym.make(RACQUET, max_episode_steps=40)] * 3)
    assert ours.seed(7) == theirs.seed(7)
    np.testing.assert_array_equal(ours.reset(), theirs.reset())
    cuts = set()
    for actions in np.random.default_rng(0).uniform(-0.3, 0.5, (300, 3, 1)).astype(np.float32):
        found, expected = ours.step(actions), theirs.step(actions)
        np.testing.assert_equal(found, expected)
        cuts |= {info["TimeLimit.truncated"] for info in np.array(found[3])[found[2]]}
    assert cuts == {True, False}


def test_stable_baselines_trains_on_it():
    env = VecNormalize(VecEnvAdapter(gym.make_vec("motorlearn/OneLinkArm-v0", 4)))
    model = sb3.PPO("MlpPolicy", env, n_steps=64, n_epochs=1, device="cpu").learn(256)
    assert model.rollout_buffer.episode_starts.sum(axis=1).nonzero()[0].tolist() == [0, 50]


def test_a_vector_environment_that_cannot_reset_one_copy_is_refused():
    env = VecEnvAdapter(gym.make_vec("CartPole-v1", 8, vectorization_mode="vector_entry_point"))
    env.seed(0)
    env.reset()
    with pytest.raises(ValueError, match="ignores reset_mask"):
        for _ in range(100):
            env.step(np.ones(8, dtype=np.int64))


def test_observations_outlast_the_next_step_of_a_vector_that_makes_no_copies():
    env = VecEnvAdapter(gym.vector.SyncVectorEnv([lambda: gym.make("Pendulum-v1")], copy=False))
    seen = [env.reset(), *(env.step(np.ones((1, 1)))[0] for _ in range(2))]
    assert len(np.unique(seen, axis=0)) == 3
