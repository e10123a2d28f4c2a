"""Run mypy and import-linter on a copy of the package that is laid out as it installs.

Neither can follow `package-dir` in pyproject.toml. Each is also checked to have seen every module,
since a module that is skipped passes in silence.
"""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import grimp

TREE = Path("build/tree")


def copy_tree(folders: dict[str, str]) -> set[str]:
    """Copy each package's folder to its place, and return the names of all the modules."""
    shutil.rmtree(TREE, ignore_errors=True)
    modules = set()
    for package, folder in sorted(folders.items()):
        place = TREE.joinpath(*package.split("."))
        shutil.copytree(folder, place, ignore=shutil.ignore_patterns("__pycache__"))
        for path in Path(folder).rglob("*.py"):
            parts = path.relative_to(folder).with_suffix("").parts
            modules.add(".".join([package, *parts]).removesuffix(".__init__"))
    return modules


def run(tool: str, folders: dict[str, str]) -> str:
    """Print what a tool says, with the paths of the originals, and stop if it fails."""
    result = subprocess.run(
        [Path(sys.executable).with_name(tool)],
        env=os.environ | {"PYTHONPATH": str(TREE)},
        stdout=subprocess.PIPE,
        text=True,
    )
    said = result.stdout
    for package, folder in sorted(folders.items(), reverse=True):
        said = said.replace(str(TREE.joinpath(*package.split("."))), folder)
    print(said, end="")
    if result.returncode:
        sys.exit(result.returncode)
    return said


if __name__ == "__main__":
    folders = tomllib.loads(Path("pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]
    modules = copy_tree(folders)
    sys.path.insert(0, str(TREE))
    if unseen := modules - grimp.build_graph("motorlearn", cache_dir=None).modules:
        sys.exit(f"import-linter cannot see {sorted(unseen)}: is an __init__.py missing?")
    if f" {len(modules)} source files" not in run("mypy", folders):
        sys.exit(f"mypy did not check all {len(modules)} modules.")
    run("lint-imports", folders)
