"""Makes one of ManiSkill's environments, quietly, and says what is missing if it cannot."""

import functools
import importlib
import io
import logging
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any, NoReturn

import torch

from sims.maniskill import vulkan
from sims.maniskill.initialization import EpisodeInitializer
from vla.errors import HoneError, suggest

if TYPE_CHECKING:
    from sims.maniskill.env import ManiSkillConfig

_USUAL_MODE = "pd_ee_delta_pose"
_DOWNLOAD = "python -m mani_skill.utils.download_asset"
_VIEWER = {"width": 256, "height": 256, "shader_pack": "minimal"}


class TaskOverrides:
    """A mixin for a task's class, so that no step renders and each start has its own seed."""

    hone_cameras: tuple[str, ...] | None = None
    """The cameras to keep, or None for all."""
    hone_offered: tuple[str, ...] = ()
    """The cameras that the task has."""
    hone_seeds: tuple[tuple[int, int], ...] = ()
    """The env and the seed of each start of the reset that is under way."""
    hone_initializer: EpisodeInitializer

    def _get_obs_with_sensor_data(self: Any, info: Any, *_: object, **__: object) -> Any:
        return {"agent": self._get_obs_agent(), "extra": self._get_obs_extra(info)}

    def compute_sparse_reward(self, obs: Any, action: Any, info: Any) -> Any:
        if "fail" in info and "success" not in info:  # ManiSkill negates it, which a bool refuses.
            info = {**info, "success": torch.zeros_like(info["fail"])}
        return super().compute_sparse_reward(obs=obs, action=action, info=info)  # type: ignore[misc]

    def _setup_scene(self: Any) -> None:
        super()._setup_scene()  # type: ignore[misc]
        _keep_renderer()

    def _setup_sensors(self: Any, options: Any) -> None:
        super()._setup_sensors(options)  # type: ignore[misc]
        self.hone_offered = tuple(self._sensors)
        for name in self.hone_offered:
            if self.hone_cameras is not None and name not in self.hone_cameras:
                del self._sensors[name]

    @property
    def _default_human_render_camera_configs(self) -> Any:
        from mani_skill.sensors.camera import CameraConfig
        from mani_skill.utils.sapien_utils import look_at

        own = super()._default_human_render_camera_configs  # type: ignore[misc]
        return own or CameraConfig("render_camera", look_at([1.5] * 3, [0] * 3), 1, 1, fov=1)

    def _initialize_episode(self: Any, env_idx: torch.Tensor, options: Any) -> None:
        own = super()._initialize_episode  # type: ignore[misc]
        if self.hone_seeds:
            self.hone_initializer(self, lambda rows: own(rows, options), self.hone_seeds)
        else:
            own(env_idx, options)


def make(config: "ManiSkillConfig", num_envs: int, *, gpu: bool) -> tuple[Any, int]:
    """The task's environment, with no wrapper, and its time limit."""
    registered = _registered(config)
    if not (limit := config.max_steps or registered.max_episode_steps):
        raise HoneError(f"{config.task} is registered with no time limit. Set sim.max_steps.")
    task = registered.cls
    rewards = list(task.SUPPORTED_REWARD_MODES)
    if rewards == ["none"]:  # Such as the Bridge tasks. Their success makes a sparse reward.
        rewards.append("sparse")
    if config.reward not in rewards:
        raise HoneError(
            f"sim.reward: {config.task} has no {config.reward} reward. "
            + suggest(config.reward, rewards)
        )
    arguments = {
        **registered.default_kwargs,
        "human_render_camera_configs": dict(_VIEWER),
        **config.kwargs,
        "num_envs": num_envs,
        "obs_mode": next((mode for mode in task.SUPPORTED_OBS_MODES if "rgb" in mode), "rgb"),
        "reward_mode": config.reward,
        "sim_backend": "physx_cuda" if gpu else "physx_cpu",
        "render_backend": "gpu" if gpu else "cpu",
    }
    if config.image_size:
        sized = {"width": config.image_size, "height": config.image_size}
        arguments["sensor_configs"] = {**arguments.get("sensor_configs", {}), **sized}
    if config.robot:
        arguments["robot_uids"] = config.robot if len(config.robot) > 1 else config.robot[0]
    if config.control_mode:
        arguments["control_mode"] = config.control_mode
    cameras = None if config.cameras is None else tuple(config.cameras.values())
    own: dict[str, Any] = {"hone_cameras": cameras, "SUPPORTED_REWARD_MODES": rewards}
    own["hone_initializer"] = EpisodeInitializer()
    overridden = type(task.__name__, (TaskOverrides, task), own)
    if gpu:
        _enable_gpu()
    with explained(config, gpu=gpu):
        try:
            return overridden(**{"control_mode": _USUAL_MODE, **arguments}), limit
        except AssertionError as error:
            if not (refusal := re.fullmatch(r"(.*) not in supported modes: (.*)", str(error))):
                raise
            if "control_mode" in arguments:
                known = re.findall(r"'(.+?)'", refusal[2])
                raise HoneError(
                    f"sim.control_mode: the robot has no mode {refusal[1]!r}. "
                    + suggest(refusal[1], known)
                ) from None
        return overridden(**arguments), limit


@contextmanager
def explained(config: "ManiSkillConfig", *, gpu: bool) -> Iterator[None]:
    """ManiSkill prints nothing and asks nothing in this block, and its failures are HoneErrors."""
    from mani_skill.utils import download_asset

    def refuse(question: str) -> NoReturn:
        robot = re.match(r"Robot (\S+)", question)
        raise _no_assets(robot[1] if robot else config.task)

    asks, download_asset.prompt_yes_no = download_asset.prompt_yes_no, refuse
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    except HoneError:
        raise
    except (Exception, SystemExit) as error:  # A task is anyone's code.
        if re.search("vulkan|vk::|rendering device", str(error), re.IGNORECASE):
            raise vulkan.missing(error, gpu) from error
        fix = "Check sim.robot, sim.control_mode, sim.reward and sim.kwargs against its class."
        fix += " Some tasks cannot reset one env of a batch, and need sim.backend=cpu." * gpu
        if isinstance(error, FileNotFoundError):  # Not every task registers its assets.
            fix = (
                f"If that is an asset of ManiSkill's, find its name with: {_DOWNLOAD} --list scene"
            )
        raise HoneError(
            f"ManiSkill cannot run {config.task}: {type(error).__name__}: {error}\n{fix}"
        ) from error
    finally:
        download_asset.prompt_yes_no = asks


def _registered(config: "ManiSkillConfig") -> Any:
    """ManiSkill's record of the task, once the task, its assets and its robots are all there."""
    _import_maniskill()
    from mani_skill.agents import REGISTERED_AGENTS
    from mani_skill.utils import assets
    from mani_skill.utils.registration import REGISTERED_ENVS

    for module in config.imports:
        try:
            importlib.import_module(module)
        except Exception as error:
            raise HoneError(
                f"sim.imports: cannot import {module!r} ({error!r}). Check the name, and install "
                "its package or put it in the working folder."
            ) from error
    for key, names, known in (
        ("task", [config.task], REGISTERED_ENVS),
        ("robot", config.robot or [], REGISTERED_AGENTS),
    ):
        if unknown := [name for name in names if name not in known]:
            raise HoneError(
                f"ManiSkill has no {key} {unknown[0]!r}. {suggest(unknown[0], known)} "
                f"If it is your own, name its module in sim.imports."
            )
    needed = assets.expand_data_group_into_individual_data_source_ids(config.task)
    if not all(map(assets.is_data_source_downloaded, needed)):
        raise _no_assets(config.task)
    return REGISTERED_ENVS[config.task]


def _import_maniskill() -> None:
    """SAPIEN reads which Vulkan driver to use once, so that is settled first."""
    os.environ.update(vulkan.variables())
    # Mesa's software rasteriser would spread each small frame over all cores, at a loss.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    os.environ.setdefault("MS_RENDERER_LOG_LEVEL", "error")
    warnings.filterwarnings("ignore", module=r"(mani_skill|sapien)\.")
    try:
        with warnings.catch_warnings(action="ignore"):
            import mani_skill
            import sapien
    except (ImportError, OSError) as error:
        raise HoneError(
            f"ManiSkill is installed, but cannot be imported: {error}\n"
            "If a library is missing, on Debian or Ubuntu run: "
            "sudo apt-get install -y libgl1 libglib2.0-0 libx11-6"
        ) from error
    mani_skill.logger.setLevel(logging.ERROR)
    sapien.set_log_level("error")


@functools.cache
def _keep_renderer() -> object:
    """SAPIEN drops its renderer with its last user, and a new one takes seconds to prepare.

    A task that rebuilds its scene would spend that on every episode.
    """
    import sapien

    return sapien.render.RenderMaterial()


def _enable_gpu() -> None:
    from sapien import physx

    try:
        with redirect_stdout(io.StringIO()):
            physx.enable_gpu()
    except Exception as error:
        raise HoneError(
            f"PhysX cannot use the GPU: {error}\n"
            "On first use SAPIEN downloads a library from GitHub into ~/.sapien. With no network, "
            "copy that folder from another machine. Or set sim.backend=cpu."
        ) from error


def _no_assets(name: str) -> HoneError:
    return HoneError(
        f"{name} needs assets that are not on this machine. To download them, run: "
        f"{_DOWNLOAD} {name}"
    )
