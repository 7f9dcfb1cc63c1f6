"""Telling a slow worker from one that hangs. A worker reports whenever it runs a network.

It does so through Ray's key-value store, since an actor answers no call while it is in another.
"""

import time
import uuid
from collections.abc import Iterable

import ray
from ray.experimental import internal_kv
from torch.nn.modules.module import register_module_forward_pre_hook

_SECONDS = 1.0
"""The least time from one report to the next."""


class Heartbeat:
    """The worker's side."""

    def __init__(self) -> None:
        self._name, self._next = "", 0.0

    def start(self, name: str) -> None:
        self._name = name
        register_module_forward_pre_hook(lambda _module, _inputs: self.beat())

    def beat(self) -> None:
        if self._name and (now := time.monotonic()) > self._next:
            self._next = now + _SECONDS
            internal_kv._internal_kv_put(self._name, repr(now))


class Watch:
    """The driver's side, for workers that wait for each other: one that goes on is enough."""

    def __init__(self, names: Iterable[str], seconds: float) -> None:
        self._names, self.seconds = list(names), seconds
        self._since = self._looked = time.monotonic()
        self._last: list[bytes] | None = None

    def stalled(self) -> bool:
        """Whether none has reported for `seconds`. Call it often: it looks only now and then."""
        if (now := time.monotonic()) - self._looked > min(self.seconds / 10, 10):
            reports = [internal_kv._internal_kv_get(name) for name in self._names]
            self._since = self._since if reports == self._last else now
            self._last, self._looked = reports, now
        return self._looked - self._since > self.seconds


def new_name() -> str:
    return _prefix() + uuid.uuid4().hex


def forget_all() -> None:
    """This driver's workers. The cluster may outlive the run."""
    internal_kv._internal_kv_del(_prefix(), del_by_prefix=True)


def _prefix() -> str:
    return f"hone/{ray.get_runtime_context().get_job_id()}/"
