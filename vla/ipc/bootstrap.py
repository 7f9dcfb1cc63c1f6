"""The script that a `ChildProcess` runs, under an interpreter that may not have Hone installed.

Its arguments are the module whose `serve` it calls, the descriptors of its socket and of its
lifeline, and then any folders to import from. It needs only Python 3.10's standard library.
"""

import fcntl
import importlib.util
import os
import signal
import socket
import sys
import threading
import traceback
from pathlib import Path

HERE = Path(__file__).resolve().parent


def main() -> None:
    module, channel, lifeline, *folders = sys.argv[1:]
    del sys.argv[1:]  # Some simulators read them.
    _end_with_parent(int(lifeline))
    os.set_inheritable(int(channel), False)
    own = [folder for folder in sys.path if Path(folder).resolve() != HERE]
    users = filter(None, [os.environ.get("HONE_MODULE_FOLDER")])  # See vla.trust.
    sys.path[:] = dict.fromkeys([*folders, *own, *users])
    for package in dict.fromkeys(["vla", "sims", module.partition(".")[0]]):
        _import_ours(package)

    # It exits without tearing down, at which renderers are slow, and some crash.
    try:
        importlib.import_module(module).serve(socket.socket(fileno=int(channel)))
    except Exception:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _import_ours(package: str) -> None:
    """Import a package of Hone's, but not its neighbours, which may be another numpy or mujoco."""
    spec = importlib.util.spec_from_file_location(
        package, HERE.parents[1] / package / "__init__.py"
    )
    assert spec is not None
    assert spec.loader is not None
    sys.modules[package] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[package])


def _end_with_parent(lifeline: int) -> None:
    """Nothing is written to the lifeline: it closes when the parent ends, however that happens."""

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    if sys.platform == "linux":  # The kernel also ends a child that is stuck holding the GIL.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    threading.Thread(target=watch, daemon=True).start()


if __name__ == "__main__":
    main()
