"""The parent's end of `child.py`."""

from collections.abc import Mapping
from typing import Any

from safetensors.torch import load, save

from vla.errors import HoneError
from vla.ipc.process import ChildExitedError, ChildProcess
from vla.policy import Tensors

_SHOWN = 1500
"""The most characters of the child's exception that go into an error."""


class LeRobotProcess(ChildProcess):
    """A policy under LeRobot's own interpreter. It ends at its first failure."""

    def __init__(self, python: str, name: str, settings: Mapping[str, Any]) -> None:
        self._python, self._name = python, name
        try:
            super().__init__("vla.families.lerobot.child", python)
        except OSError as error:
            raise HoneError(
                f"Cannot run {python} ({error.strerror}). Set policy.python to an interpreter "
                "that has LeRobot, such as ~/lerobot/.venv/bin/python."
            ) from error
        self.about = self._request("load", settings, None)

    def ask(self, request: Mapping[str, Any], tensors: Tensors, timeout: float) -> Tensors:
        if not self.close.alive:
            raise HoneError(
                f"LeRobot's process for {self._name} has ended. Build the policy again."
            )
        payload = save({key: tensor.cpu().contiguous().clone() for key, tensor in tensors.items()})
        return load(self._request("run", {**request, "tensors": payload}, timeout)["tensors"])

    def _request(self, verb: str, message: Mapping[str, Any], timeout: float | None) -> Any:
        try:
            answer = self._exchange(message, timeout)
            if answer.get("lacks") in ("lerobot", "torch"):
                raise HoneError(
                    f"{self._python} has no LeRobot 0.4 or later. Install it in an environment of "
                    "its own, and set policy.python to that one's interpreter."
                )
            if failure := answer.get("failure"):
                raise HoneError(
                    f"LeRobot could not {verb} {self._name}:\n{failure[:_SHOWN].strip()}\n"
                    "Check that lerobot-eval runs it in the environment of policy.python."
                )
        except BaseException:
            self.close()  # A late answer must never pass for that of the next request.
            raise
        return answer

    def _exchange(self, message: Mapping[str, Any], timeout: float | None) -> dict[str, Any]:
        try:
            self.send(message, timeout)
            return self.receive(timeout)
        except TimeoutError:
            raise HoneError(
                f"LeRobot gave no actions of {self._name} within {timeout:g} s. Raise "
                "policy.timeout, or lower sim.num_envs."
            ) from None
        except ChildExitedError as ended:
            raise HoneError(
                f"{self._python} {ended} while it had {self._name}. Check policy.python; "
                f"SIGKILL often means too little memory.\n{self.tail()}"
            ) from None
