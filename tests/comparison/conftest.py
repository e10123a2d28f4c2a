import shlex
import shutil
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from motorlearn.scripts.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs a command line in a scratch folder that holds a user's own module, `mine`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    shutil.copy(Path(__file__).with_name("mine.py"), tmp_path)
    yield lambda line: CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    sys.modules.pop("mine", None)
