import shutil
import subprocess

import pytest

from benchmarks._network import network
from tests.commands import needed


@pytest.fixture(scope="session")
def namespaces():
    """Makes hosts that can reach nothing but each other."""
    tools = all(map(shutil.which, ("unshare", "nsenter", "ip")))
    allowed = tools and not subprocess.run(["unshare", "-rn", "true"], check=False).returncode
    needed(allowed, "network namespaces")
    return network
