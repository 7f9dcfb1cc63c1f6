import os
import pty
import subprocess
import sys

from algos.tracking import progress
from tests.commands import ROOT


def test_a_log_gets_plain_lines_with_the_time_left(capsys, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    with progress.bar("rl", 12, done=2) as advance:
        for now[0], count in [(1, 3), (40, 4), (41, 5), (4000, 12)]:
            advance(count, "[red]success 50%")
    assert capsys.readouterr().err.splitlines() == [
        "rl         4/12  [red]success 50%  2 min 40 s left",
        "rl         12/12  [red]success 50%  took 1 h 6 min",
    ]


def test_work_that_may_end_early_foretells_no_time(capsys, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    with progress.bar("rl", 1000, at_most=True) as advance:
        now[0] = 40
        advance(4, "0.5 robot minutes of 10")
    assert capsys.readouterr().err.strip() == "rl         4/1000  0.5 robot minutes of 10"


def test_a_terminal_gets_a_bar():
    code = "from algos.tracking.progress import bar\nwith bar('rl', 4) as a: a(2, 'success 50%')"
    screen, terminal = pty.openpty()
    variables = os.environ | {"TERM": "xterm", "COLUMNS": "100", "PYTHONUTF8": "1"}
    subprocess.run([sys.executable, "-c", code], stderr=terminal, cwd=ROOT, env=variables)
    drawn = os.read(screen, 2**16).decode()
    for end in (screen, terminal):
        os.close(end)
    assert "━" in drawn
    assert "success 50%  0 s left" in drawn
