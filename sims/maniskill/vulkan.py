"""The Vulkan driver, without which ManiSkill does not start, even with no camera."""

import os
import subprocess
import sys

import torch

from sims import interpreters
from vla.errors import HoneError

_TRIAL = "import sapien, sys; sapien.render.RenderSystem(sapien.Device(sys.argv[1]))"


def variables() -> dict[str, str]:
    """What makes SAPIEN take the driver of `hone setup-sim maniskill`, if nothing else is meant."""
    chosen = os.environ.get("VK_ICD_FILENAMES") or os.environ.get("VK_DRIVER_FILES")
    if chosen or torch.cuda.is_available() or not (folder := interpreters.find("maniskill")):
        return {}
    drivers = map(str, folder.glob("share/vulkan/icd.d/lvp_icd.*.json"))
    return {"VK_ICD_FILENAMES": os.pathsep.join(drivers)}


def require(*, gpu: bool) -> None:
    """Start SAPIEN's renderer, in a process of its own, since a bad driver may crash it."""
    command = [sys.executable, "-P", "-W", "ignore", "-c", _TRIAL, "cuda" if gpu else "cpu"]
    done = subprocess.run(command, env=os.environ | variables(), capture_output=True, timeout=60)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().splitlines()
        raise missing(said[-1] if said else f"exit status {done.returncode}", gpu)


def missing(cause: object, gpu: bool) -> HoneError:
    fix = "To render without a GPU, run: hone setup-sim maniskill"
    if gpu or torch.cuda.is_available():
        fix = (
            "Install the Vulkan part of NVIDIA's driver. In a container, set "
            "NVIDIA_DRIVER_CAPABILITIES=all."
        )
    if chosen := os.environ.get("VK_ICD_FILENAMES"):
        fix += f"\nCheck or unset VK_ICD_FILENAMES, which is {chosen}."
    return HoneError(f"ManiSkill finds no Vulkan device that it can use ({cause}).\n{fix}")
