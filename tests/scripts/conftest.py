import json
from dataclasses import dataclass

import pytest

from scripts import cli


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def summary(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def refusal(self):
        assert (self.status, self.out) == (2, "")
        return self.err[self.err.index("hone: ") :]


@pytest.fixture
def call(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, in an empty folder. An exception is a traceback to a user."""
    monkeypatch.chdir(tmp_path)
    return lambda *words: Outcome(cli.main([str(word) for word in words]), *capsys.readouterr())
