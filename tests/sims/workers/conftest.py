from contextlib import ExitStack

import pytest

from sims.workers.env import WorkerEnv
from sims.workers.pool import Launch, WorkersConfig


@pytest.fixture
def make(tmp_path):
    """Builds an Env of `tests.drivers`, whose traps are in `tmp_path`."""

    def build(driver="Full", envs=4, threads=2, about=None, **workers):
        launch = Launch(f"tests.drivers:{driver}", {"traps": str(tmp_path), **(about or {})})
        return stack.enter_context(WorkerEnv(launch, WorkersConfig(**workers), envs, threads))

    with ExitStack() as stack:
        yield build
