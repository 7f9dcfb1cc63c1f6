"""Check this machine, and say how to fix what fails.

    hone doctor
    hone doctor robot=cell.yaml teleop=gamepad checkpoint=runs/mine

It exits with 1 if training cannot work here. What is optional is reported, and fails nothing.
Optional simulators are looked for but not started; `hone check-sim sim=NAME` tries one in full.
With robot=, it checks that robot's topics and the checkpoint's Spec instead, and moves nothing.
`hone doctor --help robot=NAME` lists the keys for that.
"""

if __name__ == "__main__":
    import _clone

    _clone.run("doctor")

import importlib
import importlib.util
import os
import shutil
import subprocess
import textwrap
import time
from collections.abc import Callable, Sequence
from importlib import metadata

from vla.errors import HoneError, require_extra

_IMPORTS = ("torch", "sims.mujoco.env", "transformers", "hydra", "cv2", "gymnasium", "av", "rich")


def packages() -> str:
    for name in _IMPORTS:
        try:
            importlib.import_module(name)
        except ImportError as error:
            raise HoneError(
                f"Cannot import {name} ({error}).\nIn your clone of Hone, run: make setup"
            ) from error
    from algos.tracking.folder import versions

    return ", ".join(f"{name} {version}" for name, version in versions().items())


def renderer() -> str:
    from sims.mujoco import gl
    from sims.mujoco.env import MujocoConfig

    with MujocoConfig(num_envs=32).build(1) as env:
        env.observe()  # The first frames compile shaders.
        began = time.perf_counter()
        frames = list(env.observe().images.values())
        seconds = (time.perf_counter() - began) / sum(map(len, frames))
    if any(frame.float().std() < 1 for frame in frames):
        raise gl.no_gl(ValueError("its frames are blank"))
    return f"{gl.backend()}, {1e3 * seconds:.2f} ms a frame on one core"


def simulator() -> str:
    from algos.cluster.local import usable_cores
    from algos.evaluation import held_out
    from algos.rollout.actors import ExpertActor
    from algos.rollout.episodes import roll_out
    from sims.mujoco.env import MujocoConfig

    count = 24
    with MujocoConfig(num_envs=count, cameras=()).build(usable_cores()) as env:
        rollout = roll_out(env, ExpertActor(env), held_out(env.tasks, count, 0))
    if (successes := int(rollout.outcome["success"].sum())) < 0.8 * count:
        raise HoneError(
            f"The scripted expert succeeded only {successes} times in {count}.\n"
            "This MuJoCo is not one that Hone was tried with. In your clone, run: make setup"
        )
    return f"MuJoCo on {usable_cores()} cores; the scripted expert did {successes} of {count} tasks"


def sentence_encoder() -> str:
    from vla.backbones import text
    from vla.backbones.compact import CompactConfig

    text.sentence_encoder(CompactConfig.text_model)(["put the red cube on the white plate"])
    return CompactConfig.text_model


def video() -> str:
    import numpy as np

    from algos.rollout.video import encode

    encode([np.zeros((16, 16, 3), np.uint8)], 10)
    return "H.264"


def gpu() -> str:
    import torch

    if torch.cuda.is_available():
        return ", ".join(map(torch.cuda.get_device_name, range(torch.cuda.device_count())))
    ask = ["nvidia-smi", "-L"]
    if shutil.which(ask[0]) and b"GPU" in subprocess.run(ask, capture_output=True).stdout:
        raise HoneError(
            f"There is an NVIDIA GPU, but torch {torch.__version__} cannot use it.\n"
            "Check CUDA_VISIBLE_DEVICES, or remove .venv and run: make setup"
        )
    raise HoneError("None. Training runs on the CPU.")


def warp() -> str:
    require_extra("warp", "mujoco_warp", "warp")
    return f"{_versions('mujoco-warp', 'warp-lang')}, on the {_device()}"


def maniskill() -> str:
    require_extra("maniskill", "mani_skill", "sapien")
    from sims.maniskill import vulkan

    vulkan.require(gpu=_device() == "GPU")
    return f"{_versions('mani-skill', 'sapien')}, with Vulkan on the {_device()}"


def genesis() -> str:
    require_extra("genesis", "genesis")
    _require_gl()
    return f"{_versions('genesis-world')}, on the {_device()}"


def libero() -> str:
    from sims import interpreters

    python = interpreters.python("libero")
    _require_gl()
    return f"{python}\nits meshes are in {interpreters.assets('libero')}"


def metaworld() -> str:
    from sims import interpreters

    python = interpreters.python("metaworld")
    _require_gl()
    return str(python)


def ray() -> str:
    require_extra("ray", "ray")
    return f"{_versions('ray')}, for any cluster= but local"


def wandb() -> str:
    if not importlib.util.find_spec("wandb"):
        raise HoneError('Not installed. For wandb.mode=online, run: pip install ".[wandb]"')
    return "installed"


def ros() -> str:
    if not importlib.util.find_spec("rclpy"):
        raise HoneError(
            "No rclpy; simulation needs none. If you have ROS 2, source its setup.bash."
        )
    return os.environ.get("ROS_DISTRO", "rclpy is installed")


def _versions(*packages: str) -> str:
    """Read from their metadata, since importing a simulator takes seconds."""
    return ", ".join(f"{name} {metadata.version(name)}" for name in packages)


def _device() -> str:
    import torch

    return "GPU" if torch.cuda.is_available() else "CPU"


def _require_gl() -> None:
    from sims.mujoco import gl

    try:
        gl.open_context(8).free()
    except HoneError as error:
        raise HoneError("It needs OpenGL. The renderer check above gives the fix.") from error


NEEDED: dict[str, Callable[[], str]] = {
    "packages": packages,
    "renderer": renderer,
    "simulator": simulator,
    "text model": sentence_encoder,
    "video": video,
}
OPTIONAL: dict[str, Callable[[], str]] = {
    "GPU": gpu,
    "Warp": warp,
    "ManiSkill": maniskill,
    "Genesis": genesis,
    "LIBERO": libero,
    "Meta-World": metaworld,
    "Ray": ray,
    "W&B": wandb,
    "ROS 2": ros,
}


def main(arguments: Sequence[str]) -> int:
    wants_help = {"-h", "--help"} & set(arguments)
    if any(word.startswith("robot=") for word in arguments):
        from .robot_doctor import findings, show

        if wants_help:
            return show(__doc__, arguments)
        failures = [_print("ok" if ok else "FAIL", n, text) for n, ok, text in findings(arguments)]
        return int(any(failures))
    if wants_help:
        print(__doc__)
        return 0
    if arguments:
        raise HoneError(f"doctor takes no arguments without robot=. Leave out {arguments[0]!r}.")
    failed = False
    for name, check in (NEEDED | OPTIONAL).items():
        try:
            mark, detail = "ok", check()
        except Exception as error:  # Whatever is broken, the other checks are still of use.
            mark, detail = "FAIL" if name in NEEDED else "--", str(error)
        failed |= _print(mark, name, detail)
    return int(failed)


def _print(mark: str, name: str, detail: str) -> bool:
    """Returns whether it is a failure."""
    print(f"{mark:<5}{name:<12}{textwrap.indent(detail, ' ' * 17).lstrip()}", flush=True)
    return mark == "FAIL"
