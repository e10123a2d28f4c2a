"""Noticing that someone else has used an environment, so that no transition spans their reset.

The state may lie in a simulator, another process or a robot, where it cannot be inspected. So the
calls of ``reset`` and ``step`` are counted instead, on the environment and on each wrapper.
"""

from functools import partial
from typing import Any

import numpy as np

from motorlearn.agents.world import Env, layers

_METHODS = ("reset", "step")


class _Counted:
    """Stands in for a method of one object, and counts its calls."""

    def __init__(self, layer: Env, name: str) -> None:
        self.own = vars(layer).get(name)  # whatever the user had put in the method's place
        self.__wrapped__ = getattr(layer, name)
        self.calls = 0

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.calls += 1
        return self.__wrapped__(*args, **kwargs)


def usage(env: Env) -> list[object]:
    """Marks that stay equal until ``env`` is reset or stepped, or has one of its numbers set."""
    marks: list[object] = []
    for layer in layers(env):
        held = vars(layer)
        for name in _METHODS:
            if not isinstance(held.get(name), _Counted):
                held[name] = _Counted(layer, name)
                held["__getstate__"] = partial(_state_without_counters, layer)
            marks += [held[name], held[name].calls]
        for value in held.values():
            if isinstance(value, np.random.Generator):
                marks.append(repr(value.bit_generator.state))
            elif isinstance(value, np.ndarray | np.generic):
                marks.append(value.tobytes())
            elif isinstance(value, int | float):
                marks.append(repr(value))
            elif isinstance(value, tuple | list):
                marks.append((len(value), repr(value[-64:])))
    return marks


def own_attributes(layer: Env) -> dict[str, Any]:
    """``vars(layer)`` as it would be if ``usage`` had never been asked."""
    held = {name: value for name, value in vars(layer).items() if name != "__getstate__"}
    for name in _METHODS:
        if isinstance(counter := held.get(name), _Counted):
            held[name] = counter.own
            if counter.own is None:
                del held[name]
    return held


def _state_without_counters(layer: Env) -> Any:
    """What ``copy`` and ``pickle`` take. A copy that kept the counters would step the original."""
    held, layer.__dict__ = layer.__dict__, own_attributes(layer)
    try:
        return layer.__getstate__()
    finally:
        layer.__dict__ = held
