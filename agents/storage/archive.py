"""The file format of everything that we save: a NumPy ``.npz`` of arrays and one JSON text."""

import dataclasses
import json
import zipfile
import zlib
from importlib import import_module
from pathlib import Path
from typing import Any, cast

import numpy as np

from motorlearn.agents.storage.stored import Stored
from motorlearn.arrays import Data
from motorlearn.files import PathLike, atomic_path

FORMAT = 2
_UPGRADES = {1: "format_1"}  # the module that takes each format's plain data to the next's
MAX_BYTES = 2**32
_HEADER_BYTES = 256  # At most, for each array in an .npz

# The only classes that a file can make us build, by their name in files, with their modules.
# Each has `to_data` and `from_data`, or is a dataclass.
STORABLE = {
    "ArmTask": "task",
    "CycleTask": "task",
    "ShotTask": "task",
    "BalanceObjective": "arm_objectives",
    "CircleObjective": "arm_objectives",
    "MoveObjective": "arm_objectives",
    "SwingObjective": "arm_objectives",
    "FittedModel": "agents.logs.model",
    "GoalObjective": "agents.logs.environment",
    "HyperBF": "agents.models.hyperbf",
    "LocalRegression": "agents.models.local",
    "RBF": "agents.models.rbf",
}


def is_storable(value: object) -> bool:
    """Whether files can hold this object as one of our own classes."""
    kind = type(value)
    return kind.__module__ == f"motorlearn.{STORABLE.get(kind.__name__)}"


def write_archive(path: PathLike, content: str, data: Data) -> None:
    """Write ``data`` atomically. ``content`` says what it is, such as "agent" or "model"."""
    arrays: Data = {}
    header = {"format": FORMAT, "content": content, "data": _encode(data, arrays)}
    text = np.frombuffer(json.dumps(header).encode(), dtype=np.uint8)
    if sum(array.nbytes + _HEADER_BYTES for array in (text, *arrays.values())) > MAX_BYTES:
        raise ValueError(f"This {content} holds over {MAX_BYTES:,} bytes, which no file may.")
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, motorlearn=text, **arrays)


def read_archive(path: PathLike, *contents: str) -> Data:
    """Read what :func:`write_archive` wrote as one of ``contents``. Nothing is ever unpickled."""
    content = " or ".join(contents)
    with Path(path).open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                entries = cast(zipfile.ZipFile, archive.zip).infolist()
                if sum(entry.file_size for entry in entries) > MAX_BYTES:
                    raise ValueError(f"it unpacks to more than {MAX_BYTES:,} bytes")
                arrays = dict(archive)
            if "motorlearn" not in arrays:
                raise ValueError("it has no motorlearn header")
            header = json.loads(arrays["motorlearn"].tobytes())
            if header["format"] > FORMAT:
                raise ValueError(
                    f"it has the newer format {header['format']} and this release reads up to "
                    f"{FORMAT}, so upgrade motorlearn"
                )
            if header["content"] not in contents:
                raise ValueError(f"it holds a saved {header['content']}")
            plain = _decode(header["data"], arrays)
            for older in range(header["format"], FORMAT):
                upgrade = import_module(f"motorlearn.agents.storage.{_UPGRADES[older]}").upgrade
                plain = upgrade(header["content"], plain)
            data: Data = _build(plain)
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError) as error:
            raise ValueError(
                f"{path} is damaged, incomplete or not a saved {content} ({error})."
            ) from error
        except ValueError as error:
            raise ValueError(f"{path} cannot be loaded as a saved {content}: {error}.") from error
    return data


def _encode(value: Any, arrays: Data) -> Any:
    """JSON for ``value``, in which every object is {"type": ..., "value": ...}."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    inner: Any
    if isinstance(value, np.ndarray):
        kind, inner = "array", str(len(arrays))
        arrays[inner] = value
    elif isinstance(value, tuple):
        kind, inner = "tuple", _encode(list(value), arrays)
    elif isinstance(value, dict):
        kind, inner = "dict", [_encode(list(pair), arrays) for pair in value.items()]
    elif isinstance(value, np.random.Generator):
        kind, inner = "generator", _encode(value.bit_generator.state, arrays)
    elif is_storable(value):
        if dataclasses.is_dataclass(value):
            data = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        else:
            data = value.to_data()
        kind, inner = type(value).__name__, _encode(data, arrays)
    else:
        raise TypeError(f"A {type(value).__name__} cannot be saved: files hold only data.")
    return {"type": kind, "value": inner}


def _decode(value: Any, arrays: Data) -> Any:
    """Plain data, in which our own classes are yet to be built."""
    if isinstance(value, list):
        return [_decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    kind, inner = value["type"], _decode(value["value"], arrays)
    if kind == "array":
        return arrays[inner]
    if kind == "tuple":
        return tuple(inner)
    if kind == "dict":
        return dict(inner)
    if kind == "generator":
        generator = np.random.default_rng(0)
        generator.bit_generator.state = inner
        return generator
    return Stored(kind, inner)


def _build(value: Any) -> Any:
    if isinstance(value, Stored):
        cls = getattr(import_module(f"motorlearn.{STORABLE[value.kind]}"), value.kind)
        data = _build(value.data)
        return cls.from_data(data) if hasattr(cls, "from_data") else cls(**data)
    if isinstance(value, dict):
        return {key: _build(item) for key, item in value.items()}
    return type(value)(map(_build, value)) if isinstance(value, list | tuple) else value
