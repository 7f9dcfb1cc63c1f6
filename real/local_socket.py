"""Requests between a run's processes on one machine, which only their user can make.

Anyone on a ROS domain can call any service. So what arms a robot or changes stored episodes goes
through a Unix socket, in a folder that no other user may open.
"""

import hashlib
import json
import os
import socket
import stat
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from real.robot_setup import RobotSetup
from vla.errors import HoneError
from vla.files import to_json

Message = dict[str, Any]
_SIZE = 1 << 16


class RequestListener:
    """Answers the requests for the process `name`, such as "safety", when it is polled."""

    def __init__(self, setup: RobotSetup, name: str) -> None:
        self._path = _address(setup, name)
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        try:
            self._socket.sendto(b"", str(self._path))
        except OSError:
            self._path.unlink(missing_ok=True)  # What a killed process left.
        else:
            self._socket.close()
            raise HoneError(
                f"Another {name} process runs for {setup.topic('').rstrip('/')} on ROS domain "
                f"{setup.ros_domain}. End it, or give this run another namespace= or domain=."
            )
        self._socket.bind(str(self._path))
        self._socket.setblocking(False)

    def poll(self, answer: Callable[[Message], Mapping[str, Any]]) -> None:
        """A request whose sender has given up waiting is dropped."""
        while True:
            try:
                data, sender = self._socket.recvfrom(_SIZE)
            except BlockingIOError:
                return
            if sender and os.path.exists(sender):
                reply = to_json(answer(json.loads(data))).encode()
                with suppress(OSError):
                    self._socket.sendto(reply, sender)

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        self._socket.close()


def request(
    setup: RobotSetup, name: str, message: Mapping[str, Any], seconds: float = 1
) -> Message | None:
    """The answer of the process `name`, or None if it gives none in that time."""
    address = _address(setup, name)
    reply_address = address.with_name(os.urandom(6).hex())
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as client:
        client.settimeout(seconds)
        client.bind(str(reply_address))
        try:
            client.sendto(to_json(message).encode(), str(address))
            return dict(json.loads(client.recv(_SIZE)))
        except OSError:
            return None
        finally:
            reply_address.unlink()


def ask_safety(setup: RobotSetup, button: str) -> str:
    """Send a request, an episode button or a first-run answer. Returns any refusal."""
    answer = request(setup, "safety", {"request": button})
    if answer is None:
        return "The safety node does not answer. If the robot moves, use its own stop."
    return str(answer["refusal"])


def _address(setup: RobotSetup, name: str) -> Path:
    # A socket's path has at most 107 bytes, and a launcher's TMPDIR need not be a shell's.
    folder = Path(f"/tmp/hone-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    info = folder.lstat()
    if info.st_uid != os.getuid() or info.st_mode & 0o077 or not stat.S_ISDIR(info.st_mode):
        raise HoneError(f"Other users can open {folder}, and so could arm the robot. Delete it.")
    run = hashlib.sha256(f"{setup.ros_domain}{setup.topic('')}".encode()).hexdigest()[:12]
    return folder / f"{run}-{name}"
