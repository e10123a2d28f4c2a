import os
import signal
import subprocess
import sys

import pytest

SCRIPT = """
import gymnasium, signal
env = gymnasium.make("motorlearn:motorlearn/OneLinkArm-v0", render_mode="human")
env.reset()
signal.raise_signal(signal.SIGTERM)
"""


@pytest.mark.skipif(os.name != "posix", reason="Exit codes name signals only on POSIX.")
def test_a_process_with_a_window_can_still_be_terminated():
    settings = {name: value for name, value in os.environ.items() if "SIGNAL" not in name}
    result = subprocess.run([sys.executable, "-c", SCRIPT], env=settings, timeout=120)
    assert result.returncode == -signal.SIGTERM
