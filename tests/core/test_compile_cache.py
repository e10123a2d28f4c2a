"""What numba has cached, and from which release, must not change what a kernel computes."""

import dis
import os
import pkgutil
import re
import subprocess
import sys
from importlib import import_module
from types import CodeType, FunctionType

import numpy as np
import pytest
from numba.core.dispatcher import Dispatcher

import motorlearn
from motorlearn.inlining import inlined
from motorlearn.kernel import compile_function, jit


def module_values():
    # In an editable install, these folders do not lie inside the package's own.
    roots = [motorlearn, *map(import_module, ("motorlearn.agents", "motorlearn.envs"))]
    walks = (pkgutil.walk_packages(root.__path__, f"{root.__name__}.") for root in roots)
    for found in (each for walk in walks for each in walk):
        if not found.name.startswith(("motorlearn.scripts", "motorlearn.agents.baselines")):
            yield from vars(import_module(found.name)).values()


def kernels():
    return [value.py_func for value in module_values() if isinstance(value, Dispatcher)]


def reached(function, seen):
    """Our own functions that ``function`` names, however deep."""
    named = [function.__globals__.get(name) for name in function.__code__.co_names]
    for value in named + [cell.cell_contents for cell in function.__closure__ or ()]:
        value = value.py_func if isinstance(value, Dispatcher) else value
        ours = isinstance(value, FunctionType) and value.__module__.startswith("motorlearn")
        if ours and value not in seen:
            seen = reached(value, seen | {value})
    return seen


def test_a_kernel_with_callees_in_other_files_is_cached_under_a_checksum():
    crossing = {
        f"{kernel.__module__}.{kernel.__qualname__}"
        for kernel in kernels()
        if any(callee.__module__ != kernel.__module__ for callee in reached(kernel, set()))
    }
    assert len(crossing) > 7  # The environments' at least
    assert [name for name in crossing if not re.search("_[0-9a-f]{8}$", name)] == []


def compiled(values):
    """The functions that numba compiles, now or on demand, among these values and their callees."""
    found = set()
    for value in values:
        if isinstance(value, Dispatcher):
            found |= reached(value.py_func, {value.py_func})
        elif isinstance(value, FunctionType):
            if {"compile_function", "compile_inlining"} & set(value.__code__.co_names):
                found |= reached(value, set())
        elif isinstance(value, dict | list | tuple | type):
            members = vars(value) if isinstance(value, type) else value
            members = members.values() if hasattr(members, "values") else members
            found |= compiled(each for each in members if isinstance(each, Dispatcher))
    return found


def powers(code):
    """The lines that raise to a power. Python works out those of literals before numba can."""
    for step in dis.get_instructions(code):
        named = step.opname in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD")
        if step.argrepr in ("**", "**=") or (named and step.argval in ("pow", "power")):
            yield step.positions.lineno
        elif isinstance(step.argval, CodeType):
            yield from powers(step.argval)


def modules_with_powers(values):
    return {
        each.__module__: lines for each in compiled(values) if (lines := [*powers(each.__code__)])
    }


def test_no_kernel_raises_to_a_power():
    """``inlining.squared`` says why."""
    assert modules_with_powers(module_values()) == {}


@pytest.mark.parametrize(
    ("body", "caught"),
    [
        ("x ** 2", True),
        ("pow(x, 3)", True),
        ("np.power(x, 2)", True),
        ("(lambda: x ** 2)()", True),
        ("x * x * 2.0 ** -53", False),
    ],
)
def test_a_power_is_found_wherever_a_kernel_hides_it(body, caught):
    names = {"__name__": "motorlearn.new", "np": np, "compile_function": compile_function}
    exec(f"def callee(x): return {body}\ndef kernel(x): return callee(x)", names)
    exec("def on_demand(): return compile_function(kernel)", names)
    inlined(names["callee"])
    kernel = jit()(names["kernel"])
    for holder in kernel, {1: kernel}, type("Env", (), {"kernel": kernel}), names["on_demand"]:
        assert bool(modules_with_powers([holder])) == caught


def test_the_run_that_compiles_gives_the_same_bits_as_later_ones(tmp_path):
    code = """
import motorlearn
agent = motorlearn.make_agent("lwr", "Pendulum-v1", seed=0).learn(40)
print(motorlearn.evaluate(agent, "Pendulum-v1", episodes=1).mean_return)
"""
    settings = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.check_output([sys.executable, "-c", code], env=settings) for _ in range(2)
    )
    assert first == second
