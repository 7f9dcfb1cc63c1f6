import sys
from contextlib import ExitStack, closing

import pytest

from real.nodes import NodeSpec, NodeSupervisor
from real.ros2.hone_ros.hone_ros.jobs import processes
from tests.commands import ROOT
from tests.scripts.conftest import call  # noqa: F401


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    """Starts a launch file's nodes, in place of the last ones. Returns its job's arguments."""
    hone = tmp_path_factory.mktemp("bin") / "hone"
    main = (
        f"import sys\nsys.path[0] = {str(ROOT)!r}\nfrom scripts.cli import main\nsys.exit(main())"
    )
    hone.write_text(f"#!{sys.executable}\n{main}\n")
    hone.chmod(0o755)

    def start(file, **arguments):
        stack.close()
        *nodes, job = processes(file, {"hone": str(hone), **arguments})
        start.nodes = stack.enter_context(
            closing(NodeSupervisor([NodeSpec(**node) for node in nodes]))
        )
        return job["command"][1:]

    with ExitStack() as stack:
        yield start
