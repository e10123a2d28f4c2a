import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

import motorlearn  # noqa: F401

BASKETBALL, RACQUET, G = "motorlearn/Basketball-v0", "motorlearn/RacquetBounce-v0", 9.81


def shot(speed, angle):
    return np.array([speed / 10 - 1, angle / (np.pi / 4) - 1])


def test_the_best_shot_and_the_random_shot_have_their_stated_chances():
    env = gym.make(BASKETBALL)
    best = minimize(lambda a: -env.hit_probability(a), shot(7.4, 0.8), method="Nelder-Mead")
    assert -best.fun == pytest.approx(0.601, abs=5e-4)
    assert best.x == pytest.approx(shot(7.49, 0.864), abs=2e-3)
    middles = np.linspace(-1, 1, 161)[1::2]
    grid = np.stack(np.meshgrid(middles, middles), axis=-1)
    assert env.hit_probability(grid).mean() == pytest.approx(0.030, abs=5e-4)


@pytest.mark.parametrize(
    ("options", "speed", "angle"),
    [
        ({}, 7.49, 0.864),
        ({}, 14, 0.25),
        ({}, 12, 1.4),
        ({"speed_noise": 0}, 7.7, 1.0),
        ({"speed_noise": 0.001}, 7.2, 0.8),
        ({"angle_noise": 0}, 7.7, 0.8),
        ({"distance": 0.8, "speed_noise": 1, "angle_noise": 1}, 6, 0.0),
    ],
)
def test_the_hit_probability_matches_the_shots(options, speed, angle):
    count = 100_000
    envs = gym.make_vec(BASKETBALL, count, **options)
    envs.reset(seed=0)
    rate = envs.step(np.tile(shot(speed, angle), (count, 1)))[1].mean()
    chance = gym.make(BASKETBALL, **options).hit_probability(shot(speed, angle))
    assert 0.01 < chance < 0.99
    assert rate == pytest.approx(chance, abs=4 * np.sqrt(chance * (1 - chance) / count))


@given(st.floats(0, 20), st.floats(0, np.pi / 2), st.floats(0.6, 12))
@settings(derandomize=True, deadline=None, max_examples=60)
def test_the_distance_feedback_is_the_closest_approach(speed, angle, distance):
    env = gym.make(BASKETBALL, feedback="distance", distance=distance, speed_noise=0, angle_noise=0)
    env.reset()
    _, reward, terminated, _, info = env.step(shot(speed, angle))
    vx, vy = speed * np.cos(angle), speed * np.sin(angle)
    t = np.linspace(vy / G, (vy + np.sqrt(vy**2 + 4 * G)) / G, 40_001)
    closest = np.hypot(vx * t - distance, vy * t - G * t**2 / 2 - 0.6).min()
    assert terminated
    assert -reward == pytest.approx(closest, abs=1e-3)
    assert info == {"is_success": env.hit_probability(shot(speed, angle)) == 1}


def test_a_rising_ball_does_not_score():
    env = gym.make(BASKETBALL, distance=1.0, speed_noise=0, angle_noise=0)
    env.reset()
    assert env.step(shot(15, np.arctan(0.62)))[1:] == (0.0, True, False, {"is_success": False})


def test_a_range_of_distances_is_drawn_at_each_reset():
    env, action = gym.make(BASKETBALL, distance=(3, 7)), shot(7.49, 0.864)
    with pytest.raises(gym.error.ResetNeeded):
        env.hit_probability(action)
    seen = np.array([env.reset(seed=0 if trial == 0 else None)[0] for trial in range(300)])
    assert 3 <= seen[:, 0].min() < 3.1 < 6.9 < seen[:, 0].max() <= 7
    assert (seen[:, 1] == 0.6).all()
    assert env.hit_probability(action) == pytest.approx(env.hit_probability(action, seen[:, 0])[-1])
    assert env.hit_probability(action, 5) == pytest.approx(0.601, abs=1e-3)


PERIOD, STROKE = 2 * np.sqrt(2 / G), 0.4 / 1.9
CONSTANT = np.full(20, STROKE / PERIOD)
SLOPED = CONSTANT - 2 * (np.arange(20) - 9.5) * PERIOD / 20
# From a cross-entropy search over all 20 velocities, on other seeds.
SEARCHED = np.r_[-60, 118, 123, 115, 120, 110, 96, 79, 66, 45, 24, 3, -16, -31, -58, -71] / 100
SEARCHED = np.r_[SEARCHED, -0.96, -1.09, -1.17, -0.64]


def simulate(velocities, height, release):
    """An episode's return by the rules, with the ball as a parabola in the room's frame."""
    dt, since, speed, total, last_hit = PERIOD / 20, release * PERIOD / 20, 0.0, 0.0, None
    for step in range(release, 400):
        (cycle, tick), now = divmod(step, 20), step * dt
        racquet, velocity = -STROKE / 2 + velocities[:tick].sum() * dt, velocities[tick]
        if tick == 0 or step == release:
            below = height + (speed - G * (now - since) / 2) * (now - since) < racquet
            if below or last_hit not in (None, cycle - 1):
                return total
        while True:
            gap = height - racquet - velocity * (since - now)
            flight = (speed - velocity + np.sqrt((speed - velocity) ** 2 + 2 * G * gap)) / G
            if since + flight >= now + dt:
                break
            if last_hit == cycle:
                return total
            since, last_hit = since + flight, cycle
            height = racquet + velocity * (since - now)
            speed = -0.9 * (speed - G * flight) + 1.9 * velocity
            total += 1 - 4 * (since / PERIOD - cycle - 0.5) ** 2
    return total


@pytest.mark.parametrize("velocities", [CONSTANT, SLOPED])
def test_each_drop_matches_a_second_implementation(velocities):
    env = gym.make(RACQUET)
    for seed in range(100):
        height, total = env.reset(seed=seed)[0][2], 0.0
        release = int(env.unwrapped.snapshot()["release_step"])
        for step in range(400):
            _, reward, terminated, *_ = env.step([velocities[step % 20] / 2.5])
            total += reward
            if terminated:
                break
        assert total == pytest.approx(simulate(velocities, height, release), abs=1e-6)


@pytest.mark.parametrize(
    ("velocities", "mean"), [(CONSTANT, 4.76), (SLOPED, 13.7), (SEARCHED, 14.96)]
)
def test_open_loop_profiles_earn_their_stated_returns(velocities, mean):
    count = 20_000
    envs = gym.make_vec(RACQUET, count, observe_ball=False)
    task, playing, returns = envs.task, np.ones(count, dtype=bool), np.zeros(count)
    assert (20 * task.dt, task.stroke) == pytest.approx((0.903, 0.2105), abs=1e-4)
    assert envs.reset(seed=0)[0].shape == (count, 2)
    for step in range(400):
        velocity = velocities[step % 20]
        _, rewards, terminated, truncated, _ = envs.step(np.full((count, 1), velocity / 2.5))
        returns += rewards * playing
        playing &= ~terminated
    assert truncated[playing].all()
    assert returns.mean() == pytest.approx(mean, abs=0.2)


def bounce(state, steps, action=0.0, **options):
    env, results = gym.make(RACQUET, **options), []
    env.reset(options={"state": state})
    while len(results) < steps and not (results and results[-1][2]):
        results.append(env.step([action]))
        assert results[-1][0] in env.observation_space
    return results


def test_a_drop_on_a_still_racquet_rises_to_the_square_of_the_restitution():
    low = -2 * 0.2 / 1.8
    results = bounce([low, low + 1, 0], 18, restitution=0.8)
    _, _, height, velocity = results[-1][0]
    assert height + velocity**2 / (2 * G) - low == pytest.approx(0.64, abs=1e-12)
    assert [info["hit_phase"] for *_, info in results if "hit_phase" in info] == pytest.approx(
        [0.5]
    )
    assert sum(result[1] for result in results) == pytest.approx(1)


def test_a_very_fast_ball_is_hit_once_by_the_impact_law():
    results = bounce([0, 1, -500], 10, action=0.4)
    hits = [result for result in results if "hit_phase" in result[4]]
    assert len(hits) == 1
    assert hits[0][0][3] == pytest.approx(0.9 * 500 + 1.9 * 1.0, abs=0.5)
    assert hits[0][1] == pytest.approx(1 - 4 * (hits[0][4]["hit_phase"] - 0.5) ** 2)
    assert all(seen[2] > seen[1] for seen, *_ in results)


@pytest.mark.parametrize(
    ("state", "action", "steps", "paid"),
    [
        ([0, 0.05, 0], 0, 7, 1),  # A second hit in the cycle
        ([0, 0, 0], 0, 1, 0),  # A ball at rest on the racquet
        ([0, 1, -20], 0, 40, 1),  # A cycle with no hit
        ([0, 2, 0], -1, 20, 0),  # The racquet comes back above the ball
    ],
)
def test_each_way_to_lose_the_ball(state, action, steps, paid):
    results = bounce(state, 100, action)
    assert len(results) == steps
    assert [result[4]["is_success"] for result in results] == [True] * (steps - 1) + [False]
    assert sum(result[1] > 0 for result in results) == paid


def test_a_held_ball_ignores_the_racquet_until_it_is_let_go():
    envs = gym.make_vec(RACQUET, 500)
    start, playing, caught_out = envs.reset(seed=0)[0], np.ones(500, dtype=bool), 0
    for _ in range(19):
        seen, rewards, terminated, *_ = envs.step(np.ones((500, 1)))
        held = playing & (seen[:, 3] == 0)
        assert (seen[held, 2] == start[held, 2]).all()
        assert not rewards[held].any()
        assert (seen[:, 1] > seen[:, 2])[held & terminated].all()
        assert (seen[:, 1] <= seen[:, 2])[playing & ~held].all()
        caught_out += (held & terminated).sum()
        playing &= ~terminated
    assert caught_out > 100
