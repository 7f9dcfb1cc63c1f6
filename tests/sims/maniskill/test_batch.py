import subprocess
import sys
from pathlib import Path

import pytest

from tests.commands import ROOT


@pytest.mark.slow
@pytest.mark.heavy
def test_the_batched_env_in_a_process_of_its_own(installed):
    """Once MuJoCo has drawn, a process holds the system's X libraries, too old for lavapipe."""
    tests = Path(__file__).with_name("batch_tests.py")
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", tests]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout, done.stdout
