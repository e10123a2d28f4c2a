"""Logs as robots write them: with no header or times, in two files, as arrays or in bags."""

import numpy as np
import pandas as pd
import pytest

import motorlearn
from motorlearn.agents.logs.columns import Columns, gear_matrix, listed
from motorlearn.agents.logs.reading import open_runs, read_runs, resolved

TIME = np.arange(30) / 4
ANGLES, TORQUES = np.random.default_rng(0).normal(size=(2, 30, 2)).round(4)
TABLE = np.column_stack([TIME, ANGLES, TORQUES])
FRAME = pd.DataFrame(TABLE, columns=["time", "q1", "q2", "u1", "u2"])


def read(logs, angles=(), torques=(), time="time", apart=None, **options):
    columns = Columns(time, listed(angles), listed(torques), **options)
    runs = open_runs(logs, apart, columns)
    log = read_runs(runs, resolved(columns, runs[0]))[-1]
    return np.column_stack([log.time, log.angles, log.torques])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("top", ["", "Run 3\n\n", "# a comment\n", "0|1|2|3|4\n", "t|a|b|c|d\n"])
@pytest.mark.parametrize(("delimiter", "mark"), [(",", "."), (";", ","), (" ", "."), ("\t", ",")])
def test_columns_are_found_by_number(tmp_path, top, delimiter, mark):
    rows = FRAME.to_csv(sep=delimiter, decimal=mark, header=False, index=False)
    (tmp_path / "run.txt").write_text(top.replace("|", delimiter) + rows)
    np.testing.assert_array_equal(read("run.txt", "2-3", [4, 5], time="1"), TABLE)


def test_patterns_matrices_and_numpy_files_read_alike():
    np.savez("run.npz", time=TIME, q=ANGLES, tau=TORQUES, notes=np.array([{}]), rate=4)
    np.save("run.npy", TABLE)
    for arguments in (
        (FRAME, "Q*", "u*"),
        ("run.npz", "q", "tau"),
        ("run.npz", "q[1],q[2]", "tau"),
        ("run.npy", "2,3", "4-5", "1"),
        (FRAME.to_records(index=False), "q*", "u*"),
    ):
        np.testing.assert_array_equal(read(*arguments), TABLE)


def test_two_files_are_joined_by_their_rows_or_their_times():
    FRAME[["q1", "q2"]].to_csv("q.csv", index=False)
    FRAME[["u1", "u2"]].to_csv("u.csv", index=False)
    np.testing.assert_array_equal(read("q.csv", apart="u.csv", rate=4), TABLE)
    later = {"time": 100.5 + np.arange(20) / 2, "u": np.arange(20) / 2 + 0.75}  # u = t in mid-row
    joined = read({"time": 100 + TIME, "q": TIME}, apart=later)
    np.testing.assert_allclose(joined[1:, 2], joined[1:, 1] + 0.125)
    assert joined[0, 1] == 0.5
    with pytest.raises(ValueError, match="has 30 rows and Table 1 of torques has 29"):
        read(ANGLES, apart=TORQUES[1:], rate=4)
    with pytest.raises(ValueError, match=r"no column 'time'.*--rate"):
        read("q.csv", apart="u.csv")


def test_gears_take_motors_to_joints():
    gears = gear_matrix("10,-20,2:1=5", 2)
    motors = np.column_stack([10 * ANGLES[:, 0], 5 * ANGLES[:, 0] - 20 * ANGLES[:, 1]])
    second = TORQUES[:, 1] / -20
    currents = np.column_stack([(TORQUES[:, 0] - 5 * second) / 10, second]) / [2, 3]
    found = read(motors, apart=currents, rate=4, gears=gears, torque_constants=(2, 3))
    np.testing.assert_allclose(found, TABLE)
    for bad in ("10", "10,0", "10,20,3:1=5", "10,20,0:1=5", "a,b", [1, np.nan]):
        with pytest.raises(ValueError, match="gear_ratios must be 2 numbers"):
            gear_matrix(bad, 2)


def test_units_are_converted_or_refused_by_name():
    labels = ["time [msecs]", "q1 [revs]", "q2 (degs)", "u1 [N·cm]", "u2 [mNm]"]
    other = pd.DataFrame(TABLE * [1000, 0.5 / np.pi, 180 / np.pi, 100, 1000], columns=labels)
    np.testing.assert_allclose(read([FRAME, other], "q1,q2", "u1,u2"), TABLE)
    with pytest.raises(ValueError, match=r"'q1 \[counts\]' is in 'counts'"):
        read(FRAME.rename(columns={"q1": "q1 [counts]"}), "q1,q2", "u1,u2")
    with pytest.raises(ValueError, match="'u1' is in % in one log and in N·m"):
        read([FRAME.rename(columns={"u1": "u1 [%]"}), other], "q1,q2", "u1,u2")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_needs_no_byte_order_mark(encoding):
    FRAME.to_csv("run.csv", encoding=encoding)
    np.testing.assert_array_equal(read("run.csv", "q*", "u*"), TABLE)


@pytest.mark.parametrize("version", [1, 2])
def test_a_bag_is_read_by_its_joints_names(version):
    typesys = pytest.importorskip("rosbags.typesys")
    store = typesys.get_typestore(
        typesys.Stores.ROS1_NOETIC if version == 1 else typesys.Stores.LATEST
    )
    kind, path = "sensor_msgs/msg/JointState", "run.bag" if version == 1 else "run"
    serialise = store.serialize_ros1 if version == 1 else store.serialize_cdr

    def message(time, names, angles, torques):
        stamp = store.types["builtin_interfaces/msg/Time"](
            1_700_000_000 + int(time), int(time % 1 * 1e9)
        )
        header = store.types["std_msgs/msg/Header"](*[0] * (version == 1), stamp, "")
        return serialise(
            store.types[kind](header, names, angles.copy(), np.zeros(0), torques.copy()), kind
        )

    writer = pytest.importorskip(f"rosbags.rosbag{version}").Writer
    with writer(path, **({} if version == 1 else {"version": 8})) as bag:
        link = bag.add_connection("/joint_states", kind, typestore=store)
        for row, time in enumerate(TIME):
            order = slice(None, None, (-1) ** row)  # Each message has its own.
            bag.write(
                link,
                row + 1,
                message(time, ["b", "a"][order], ANGLES[row, order], TORQUES[row, order]),
            )
            bag.write(link, row + 1, message(time + 0.1, ["finger"], np.ones(1), np.zeros(0)))
    np.testing.assert_allclose(read(path, "b,a"), TABLE)
    with pytest.raises(ValueError, match=r"Name the bag's joints from the base out.*b, a, finger"):
        motorlearn.fit_model(path)
    with pytest.raises(ValueError, match=r"JointState topics.*/joint_states"):
        read(path, "b,a", topic="/arm")
