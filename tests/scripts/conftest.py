import json
from dataclasses import dataclass

import pytest

from scripts import cli
from scripts.arguments import overridden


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


def _laid_over(words):
    """A later argument takes an earlier one's place, so that a test can vary a shared list."""
    return overridden(words) if words[:1] != ("compare",) else [*map(str, words)]


@pytest.fixture
def call(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, in an empty folder. An exception is a traceback to a user."""
    monkeypatch.chdir(tmp_path)
    return lambda *words: Outcome(cli.main(_laid_over(words)), *capsys.readouterr())
