"""`cluster=local`: everything in this process."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import torch

from vla.config import UpTo4096
from vla.memory import device_named
from vla.precision import allow_tf32

_TORCH_THREADS = 8
"""More than this slows small networks down. The simulator still gets every core."""


@dataclass
class ClusterConfig:
    threads: Annotated[int | None, UpTo4096] = None
    """Cores to keep busy. By default, all that this process may use."""
    device: str = "auto"
    """Where the policy runs and learns: cpu, cuda or cuda:N. auto takes a GPU if there is one."""

    def claim(self) -> tuple[int, torch.device]:
        """Set torch's threads and TF32. Returns the simulator's number of cores, and the device."""
        threads = self.threads or usable_cores()
        torch.set_num_threads(min(threads, _TORCH_THREADS))
        # It would plan anew for each batch size, and a rollout has as many of those as envs.
        torch.backends.cuda.enable_cudnn_sdp(False)
        allow_tf32(device := device_named(self.device, "cluster.device"))
        return threads, device

    def here(self) -> "ClusterConfig":
        """The settings for work that stays in this process."""
        return self


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that a scheduler's affinity mask and a container's quota leave to this process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
        except (OSError, ValueError):  # No such controller, or a quota of "max".
            continue
        if quota > 0:
            return min(cores or 1, math.ceil(quota / period))
    return cores or 1
