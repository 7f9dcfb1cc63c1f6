"""Which device to use, and how much memory there is."""

import os
import re
from contextlib import suppress
from pathlib import Path

import torch

from vla.errors import HoneError

GB = 10**9


def device_named(name: str, key: str) -> torch.device:
    """The device that the setting `key` asks for. "auto" takes a GPU if there is one."""
    gpus = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    if name == "auto":
        return torch.device("cuda" if gpus else "cpu")
    known = ["cpu", *(["cuda"] if gpus else []), *(f"cuda:{i}" for i in range(gpus))]
    if name not in known:
        raise HoneError(
            f"{key}={name} is not on this machine. Choose from: auto, {', '.join(known)}."
        )
    return torch.device(name)


def available(device: torch.device, root: Path = Path("/")) -> int:
    """The bytes that this process could still take, within its container's or its job's limit."""
    if device.type == "cuda":
        spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + spare
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, TypeError):
        limits.append(1024 * _read_number(root / "proc/meminfo", "MemAvailable:"))
    for folder in _control_groups(root):
        with suppress(OSError, TypeError, ValueError):  # No such controller, or a limit of "max".
            limit = int((folder / "memory.max").read_text())
            limits.append(limit - _read_number(folder / "memory.stat", "anon"))
    with suppress(OSError, TypeError, ValueError):  # A container under the first cgroups.
        folder = root / "sys/fs/cgroup/memory"
        limit = int((folder / "memory.limit_in_bytes").read_text())
        limits.append(limit - _read_number(folder / "memory.stat", "total_rss"))
    return min(limits)


def size(count: float) -> str:
    return f"{count / GB:.1f} GB" if count >= GB else f"{count / 1e6:.0f} MB"


def _control_groups(root: Path) -> list[Path]:
    """This process's own and those above it. A scheduler puts its limit on one of them."""
    path = Path()
    with suppress(OSError):
        path = Path((root / "proc/self/cgroup").read_text().rpartition("0::/")[2].strip())
    return [root / "sys/fs/cgroup" / group for group in (path, *path.parents)]


def _read_number(file: Path, name: str) -> int:
    return int(re.search(rf"^{name} +(\d+)", file.read_text(), re.M)[1])  # type: ignore[index]
