import json

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import motorlearn
from motorlearn.agents.storage.archive import read_archive, write_archive
from motorlearn.files import atomic_path

leaves = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
values = st.recursive(
    leaves, lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(), inner)
)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(value=values)
def test_any_nested_data_comes_back(value, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "nested.npz"
    write_archive(path, "test", {"value": value})
    assert read_archive(path, "test") == {"value": value}


def test_arrays_and_generators_come_back(tmp_path):
    rng = np.random.default_rng(3)
    write_archive(tmp_path / "a", "test", {"x": [np.float32([1, np.inf])], "rng": rng})
    data = read_archive(tmp_path / "a", "test")
    assert data["x"][0].dtype == np.float32
    assert data["x"][0].tolist() == [1, np.inf]
    assert data["rng"].random() == rng.random()


def header(**fields):
    text = json.dumps({"format": 1, "content": "agent", "data": None, **fields})
    return np.frombuffer(text.encode(), dtype=np.uint8)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"motorlearn": header(format=3)}, "newer format 3"),
        ({"motorlearn": header(content="model")}, "holds a saved model"),
        ({"motorlearn": header(), "0": np.array([{}])}, "allow_pickle"),
        ({"motorlearn": header(data={"type": "Popen", "value": []})}, "damaged"),
        ({"x": np.zeros(2)}, "no motorlearn header"),
    ],
)
def test_foreign_files_are_refused(arrays, message, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        motorlearn.load_agent(tmp_path / "a.npz")


@pytest.mark.parametrize("share", [0, 0.5, 0.99])
def test_part_of_a_file_is_refused(share, tmp_path):
    path = tmp_path / "a.npz"
    motorlearn.make_agent("random", gym.make("CartPole-v1")).save(path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match="damaged, incomplete"):
        motorlearn.load_agent(path)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("a.txt", "old")]


def test_what_could_not_be_read_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr("motorlearn.agents.storage.archive.MAX_BYTES", 10_000)
    write_archive(tmp_path / "a", "test", {"x": np.zeros(1000)})
    with pytest.raises(ValueError, match="over 10,000 bytes"):
        write_archive(tmp_path / "a", "test", {"x": np.zeros(1250)})
    assert len(read_archive(tmp_path / "a", "test")["x"]) == 1000
