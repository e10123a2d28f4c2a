"""Libraries that only some kinds of file need."""

from importlib import import_module
from types import ModuleType


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ValueError(
            f'This needs {error.name}: run pip install ".[{extra}]" in a clone of motorlearn.'
        ) from error
