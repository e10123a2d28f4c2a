"""Cleaning logs and fitting models to them, against known dynamics."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from scipy.integrate import odeint

import motorlearn
from motorlearn.agents.logs import evidence
from motorlearn.agents.logs.cleaning import smooth_all, split
from motorlearn.agents.logs.columns import Columns
from motorlearn.agents.logs.reading import read_logs
from motorlearn.scripts.benchmarks.logs import make_log, true_errors

EIGHT = "\n".join(f"{name}{joint} = {name}" for name in "qu" for joint in range(7))


def fit(logs, **options):
    return motorlearn.fit_model(logs, **{"angles": "q", "torques": "u", **options})


def stretches(table):
    return split(read_logs(table, Columns("time", ("q",), ("u",)))[0], 0.01)


def test_uneven_wrapped_spiky_rows_give_the_true_states_and_mean_torques():
    rng = np.random.default_rng(0)
    time = np.append(0, rng.uniform(0.001, 0.004, 2000).cumsum())
    angle, torque = 5 * time + np.sin(4 * time), np.cos(3 * (time + 0.00125))
    angle[[300, 700, 701, 1200]] += [np.pi, 0.4, 0.4, -50]
    torque[500] = 999
    table = pd.DataFrame({"time": time, "q": angle % (2 * np.pi), "u": torque})
    (motion,) = smooth_all(stretches(pd.concat([table, table[::7]]).sort_values("time")), 0.01, 8)
    t = motion.time
    truth = np.column_stack([5 * t + np.sin(4 * t), 5 + 4 * np.cos(4 * t)])
    np.testing.assert_allclose(np.diff(t), 0.01)
    np.testing.assert_allclose(motion.states, truth, atol=0.01)
    np.testing.assert_allclose(motion.torques[:, 0], np.cos(3 * (t[:-1] + 0.005)), atol=0.005)


def test_a_gap_or_a_jump_of_the_encoder_cuts_the_log(log):
    table = log.drop(range(400, 410))
    table.loc[1000:, "q"] += 0.5
    spans = [(part.time[0], part.time[-1]) for part in stretches(table)]
    assert spans == [(0, 1.995), (2.05, 4.995), (5, 7.995)]


def test_a_row_of_totals_changes_nothing(log, model):
    totalled = fit(pd.concat([log, log.sum().to_frame().T]))
    np.testing.assert_array_equal(*(m.simulate([1, 0], np.ones(50)) for m in (totalled, model)))


def test_a_pendulum_that_turns_round_and_round_is_learned(pendulum):
    table = pendulum.log(start=(0, 14))
    assert np.ptp(table["q"]) > 8 * np.pi
    assert pendulum.error(fit(table.assign(q=np.angle(np.exp(1j * table["q"]))))) < 0.003


def test_files_are_never_joined(pendulum):
    first, second = pendulum.log(1, 3), pendulum.log(2, 3, start=(1, -3))
    second["time"] += 3
    model = fit([first, second])
    states, _, next_states = model.transitions
    assert model.summary["stretches"] == 2 and np.abs(next_states - states)[:, 1].max() < 0.4
    assert pendulum.error(model) < 0.003


@pytest.mark.parametrize(
    ("name", "limit"), [("lagrangian", 0.002), ("hyperbf", 0.01), ("lwr", 0.02)]
)
def test_each_model_learns_the_pendulum_and_is_saved_exactly(pendulum, log, tmp_path, name, limit):
    model = fit(log, model=name)
    model.save(tmp_path / "rig.npz")
    loaded = motorlearn.load_model(tmp_path / "rig.npz")
    assert pendulum.error(loaded) == pendulum.error(model) < limit
    assert (loaded.name, loaded.dt, loaded.joints, loaded.driven) == (name, 0.01, 1, (0,))


@pytest.mark.parametrize(("name", "limit"), [("lagrangian", 0.003), ("hyperbf", 0.015)])
def test_pushes_are_set_aside(pendulum, name, limit):
    model = fit(pendulum.log(push=lambda t: 2.0 * (t % 2 > 1.7)), model=name)
    assert pendulum.error(model) < limit
    assert 0.1 < model.summary["disturbed"] < 0.35
    states, torques, next_states = model.transitions
    assert np.abs(model.simulate(states, torques[:, None])[:, 1] - next_states).max() < 0.02


def test_each_log_may_have_its_own_zero(pendulum):
    logs = [pendulum.log(seed, 4) for seed in range(3)]
    for table, offset in zip(logs, (0.04, 0, -0.03), strict=True):
        table["q"] += offset
    model = fit(logs)
    np.testing.assert_allclose(model.summary["offsets"][:, 0], [-0.04, 0, 0.03], atol=0.003)
    assert pendulum.error(model) < 0.004


def test_a_zero_that_all_logs_share_stays_in_the_model(pendulum):
    logs = [pendulum.log(seed, 4).eval("q = q + 0.05") for seed in range(3)]
    model = fit(logs[:2])
    assert np.abs(model.summary["offsets"]).max() < 0.002 and model.test(logs[2]).error < 0.002


def test_a_gear_loss_is_found(log):
    direction = np.sign(np.gradient(log["q"].rolling(9, center=True, min_periods=1).mean()))
    model = fit(log.assign(u=log["u"] / (1 - 0.15 * direction * np.sign(log["u"]))))
    assert model.losses == pytest.approx([0.15], abs=0.02)


def test_a_spring_is_learned_by_the_residual_network(pendulum):
    assert pendulum.error(fit(pendulum.log(seconds=16, spring=8.0), model="lagrangian"), 8.0) < 0.01


def test_a_double_pendulum_is_learned_through_every_fault():
    model = fit(make_log(3, 8000, faults=True), angles=["q1", "q2"], torques=["u1", "u2"])
    assert true_errors(model)[0] < 0.003


def test_an_arm_with_a_passive_joint_is_learned_from_rows_a_step_apart():
    env, logs = gym.make("motorlearn/SwingUp-v0"), []
    for rate in (0.08, 0.13, 0.2):
        actions = np.sin(rate * np.arange(150) + np.sin(0.3 * np.arange(150)), dtype=np.float32)
        states = np.array([env.reset()[0], *(env.step(a[None] / 2)[0] for a in actions[:-1])])
        logs.append(
            {
                "time": np.arange(150) * 0.02,
                "a": states[:, 0],
                "b": states[:, 1],
                "u": 3.5 * actions,
            }
        )
    model = fit(logs[::2], angles="a,b", torques="-,u", dt=0.02)
    assert model.driven == (1,) and model.test(logs[1]).error < 0.005


def test_a_spreadsheets_copy_gives_the_same_model(log, model, tmp_path):
    clock = pd.Timestamp("2024-01-01 23:59:57") + pd.to_timedelta(log["time"], "s")
    table = log.assign(time=clock.dt.round("us").dt.strftime("%H:%M:%S,%f")).rename(
        columns=str.upper
    )
    text = "Pendulum run\n\n" + table.to_csv(sep=";", decimal=",", index=False)
    (tmp_path / "run.csv").write_text(text, encoding="utf-8-sig")
    copy = fit(tmp_path / "run.csv")
    np.testing.assert_array_equal(*(m.simulate([1, 0], np.ones(50)) for m in (copy, model)))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ("time = time * 1000", {}, "--time-unit"),
        ("q = q * 57.3", {}, "--angle-unit"),
        ("q = q * 57.3\ntime = time * 5", {}, "more sense as degrees"),
        ("q = 0.3", {}, "'q' never changes"),
        ("u = 0", {}, "'u' is always 0"),
        ("time = time / 1e6", {}, "Table 1 has 9 different times"),
        ("u = u", {"torques": "u,-"}, "1 angles and 2 torques"),
        ("u = u", {"torques": "q"}, "named twice"),
        ("u = u", {"model": "lagrange"}, "Did you mean 'lagrangian'"),
        (EIGHT, {"angles": "q*", "torques": "u*"}, "joints must be at most 7"),
        ("u = u", {"dt": 0}, "dt must be"),
        ("u = u", {"time_unit": "h"}, "time unit"),
    ],
)
def test_what_cannot_be_fitted_is_refused(log, change, options, message):
    with pytest.raises(ValueError, match=message):
        fit(log.eval(change), **options)


def test_a_model_that_diverges_is_not_returned(log, monkeypatch):
    monkeypatch.setattr(evidence, "end_errors", lambda _, data: np.full((len(data.start), 1), 9.0))
    with pytest.raises(ValueError, match="joint 'q', the hyperbf model diverges"):
        fit(log, model="hyperbf")
    assert fit(log).summary["torque_errors"] < 0.02  # This one is still good for torques.


def test_a_torque_that_only_follows_the_motion_is_refused(pendulum):
    # Under u = −2q, a lighter pendulum with a weaker pull moves almost alike.
    time = np.arange(400) * 0.005
    rates = lambda x, _: (x[1], 5 * (-2 * x[0] - 3 * np.sin(x[0]) - 0.15 * x[1]))  # noqa: E731
    angle, speed = odeint(rates, [0.5, 0], time).T
    torque = -2 * (angle + 0.0025 * speed) - 0.1 * speed
    with pytest.raises(ValueError, match="do not show what the torque 'u' does"):
        fit({"time": time, "q": angle, "u": torque})
    assert fit({"time": time, "q": angle, "u": torque}, max_doubt=1e6).summary["doubt"] > 0.15
    varied = fit(pendulum.log(seconds=2))
    assert varied.summary["doubt"] < 0.02 and pendulum.error(varied) < 0.002


@pytest.mark.parametrize(("size", "rate", "noise"), [(1, 0.3, 0), (0.15, 2, 2e-3)])
def test_a_short_slow_log_holds_beside_its_run(pendulum, size, rate, noise):
    def torque(t):
        return size * (np.sin(rate * t) + np.sin(3.5 * rate * t))

    time = np.arange(400) * 0.005
    angle = pendulum.solve(torque, (0, 0), time)[:, 0]
    angle += np.random.default_rng(0).normal(0, noise, 400)
    assert pendulum.error(fit({"time": time, "q": angle, "u": torque(time + 0.0025)})) < 0.03


def test_vibration_does_not_raise_the_cutoff(pendulum, log, model):
    shaken = fit(log.assign(q=log["q"] + 0.002 * np.sin(2 * np.pi * 70 * log["time"])))
    assert shaken.cutoff == model.cutoff and pendulum.error(shaken) < 0.003


def test_a_model_that_only_remembers_its_logs_is_refused():
    table, names = make_log(0, 1000, faults=False), {"angles": "q1,q2", "torques": "u1,u2"}
    with pytest.raises(ValueError, match="held out from it"):
        fit(table, model="hyperbf", **names)


def test_a_model_that_diverges_far_from_its_logs_says_so():
    model = fit(make_log(2, 1000, faults=False), model="hyperbf", angles="q1,q2", torques="u1,u2")
    with pytest.raises(ValueError, match="diverges at step"):
        model.simulate([1, 1, 25, -25], np.full((100, 2), 5.0))
    env = model.make_env(start=[1, 1, 25, -25], goal=[0, 0], torque_limits=[1e9, 1e9])
    start = env.reset()[0]
    assert env.step([1, 1])[0][:4].tolist() == start[:4].tolist()


def test_torques_from_another_run_give_no_model(pendulum, log):
    with pytest.raises(ValueError, match=r"do not show|constant speed"):
        fit(log.assign(u=pendulum.log(7)["u"]))


def test_too_much_is_refused(log, tmp_path, monkeypatch):
    rows = np.arange(101_000)
    with pytest.raises(ValueError, match="the limit is 20,000,000"):
        fit({"time": 0.2 * rows, "q": np.sin(0.1 * rows), "u": rows % 2}, dt=0.001)
    log.to_csv(tmp_path / "run.csv")
    monkeypatch.setattr("motorlearn.agents.logs.tables.MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="larger than 1,000 bytes"):
        fit(tmp_path / "run.csv")


def test_too_little_is_refused(log):
    for logs, message in (
        ([], "no logs"),
        (log[:60], "Record longer"),
        (3, "a table"),
    ):
        with pytest.raises(ValueError, match=message):
            fit(logs)


@pytest.mark.parametrize(("delay", "lag"), [(0.02, 0), (0.005, 0.03), (-0.01, 0)])
def test_delay_and_lag_are_found_and_cost_little(pendulum, log, model, delay, lag):
    # These commands, through that motor, give the log's torque.
    commands = log["u"] + lag * np.gradient(log["u"], 0.005, edge_order=2)
    late = fit(log.assign(u=commands.shift(-round(delay / 0.005))).dropna())
    assert late.delay + late.lag - late.late == pytest.approx(delay + lag, abs=0.001)
    assert late.lag == pytest.approx(lag, abs=0.005)
    assert pendulum.error(late) < (0.002 if lag else 2 * pendulum.error(model))
    assert (model.delay, model.lag, model.late) == (0, 0, 0)


def test_a_reversed_sign_is_found(pendulum, log):
    model = fit(log.eval("u = -u"))
    assert model.gains == pytest.approx([-1], rel=0.05)
    assert model.torque(0.5, 1, 2) == pytest.approx(-(0.4 + 3 * np.sin(0.5) + 0.05), rel=0.01)


def test_a_clock_that_is_far_off_is_named(log):
    with pytest.raises(ValueError, match=r"torque 'u' matches .* by -0.50 s"):
        fit(log.assign(u=log["u"].shift(100)).dropna())


def test_a_log_too_slow_to_show_inertia_still_gives_gravitys_torque():
    time, noise = np.arange(3000) * 0.02, np.random.default_rng(0).normal(size=(2, 3000))
    angle = 0.5 * np.sin(0.1 * (time + 0.01))
    model = fit(
        {"time": time, "q": angle + 1e-4 * noise[0], "u": 3 * np.sin(angle) + 0.01 * noise[1]}
    )
    assert model.torque(0.4, 0, 0) == pytest.approx(3 * np.sin(0.4), rel=0.01)


def test_the_fit_to_torques_finds_a_heavy_arm_under_light_torques_and_pushes():
    model = fit(make_log(2, 8000, faults=True), angles="q*", torques="u*", currents=True)
    assert true_errors(model)[0] < 0.004
