"""Runs tests/devices/ on the pretend accelerator, which needs a process of its own.

To run some of them: `pytest tests/devices/command_cases.py -k pi05`.
"""

import subprocess
import sys

import pytest

from tests.commands import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("cases", ["wait", pytest.param("command", marks=pytest.mark.long)])
def test_on_a_pretend_accelerator(request, tmp_path, cases):
    command = [sys.executable, "-m", "pytest", "-q", f"tests/devices/{cases}_cases.py"]
    command += [f"--basetemp={tmp_path}", *["--heavy"] * request.config.getoption("heavy")]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
