"""A clone works where there are no symbolic links, and from its own top folder."""

import sys
from importlib.machinery import PathFinder
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_no_folder_of_the_clone_shadows_the_package_or_the_standard_library():
    for name in ("motorlearn", *sys.stdlib_module_names):
        assert PathFinder.find_spec(name, [str(ROOT)]) is None


def test_the_sources_hold_no_symbolic_link():
    folders = (".ci", "agents", "core", "docs", "envs", "scripts", "tests")
    assert [
        path for name in folders for path in (ROOT / name).rglob("*") if path.is_symlink()
    ] == []
