"""What numba has cached, and from which release, must not change what a kernel computes."""

import os
import pkgutil
import re
import subprocess
import sys
from importlib import import_module
from types import FunctionType

from numba.core.dispatcher import Dispatcher

import motorlearn


def kernels():
    # In an editable install, these folders do not lie inside the package's own.
    roots = [motorlearn, *map(import_module, ("motorlearn.agents", "motorlearn.envs"))]
    walks = (pkgutil.walk_packages(root.__path__, f"{root.__name__}.") for root in roots)
    for found in (each for walk in walks for each in walk):
        if not found.name.startswith(("motorlearn.scripts", "motorlearn.agents.baselines")):
            values = vars(import_module(found.name)).values()
            yield from (value.py_func for value in values if isinstance(value, Dispatcher))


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
