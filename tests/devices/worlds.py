"""Simulators on the pretend accelerator. Importing this makes it the GPU that `auto` finds."""

import sys
from dataclasses import dataclass, fields, is_dataclass, replace

import torch

from sims.env import Env
from sims.mujoco.physics import MujocoPhysics
from sims.scene import Scene
from sims.tabletop import TabletopConfig, TabletopEnv
from tests import lamps
from tests.devices.pretend import DEVICE, HOST, DeviceTensor
from vla import memory
from vla.pretrained import tuning


def _device_named(name, key):
    return HOST if name == "cpu" else DEVICE


for _module in list(sys.modules.values()):
    if _module is not memory and vars(_module).get("device_named") is memory.device_named:
        _module.device_named = _device_named
memory.device_named = _device_named
tuning.default_dtype = lambda device: "float32" if device == HOST else "bfloat16"


def _each_tensor(change, value):
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, dict):
        return {key: _each_tensor(change, own) for key, own in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        parts = {own.name: getattr(value, own.name) for own in fields(value) if own.init}
        moved = _each_tensor(change, parts)
        return replace(value, **moved) if any(moved[k] is not parts[k] for k in parts) else value
    return value


def _held(tensor):
    assert isinstance(tensor, DeviceTensor), "a simulator on the device was given a CPU tensor"
    return tensor.held


class OnDevice:
    """Something of the CPU's, which takes and gives tensors on the device, and never waits."""

    device = DEVICE

    def __init__(self, inner):
        self._inner = inner

    def __getattr__(self, name):
        if not callable(found := getattr(self._inner, name)):
            return _each_tensor(DeviceTensor, found)

        def call(*args, **kwargs):
            given = (_each_tensor(_held, own) for own in args)
            return _each_tensor(DeviceTensor, found(*given, **kwargs))

        return call


def _forward(name):
    return lambda self, *args, **kwargs: getattr(self._proxy, name)(*args, **kwargs)


class DeviceLamps(Env):
    spec, tasks, device, can_run_on = lamps.SPEC, lamps.LampsEnv.tasks, DEVICE, True
    reset, step, observe, privileged, expert = map(
        _forward, ("reset", "step", "observe", "privileged", "expert")
    )

    def __init__(self, config):
        self._proxy = OnDevice(lamps.LampsEnv(config))
        self.num_envs, self.max_steps = config.num_envs, config.max_steps


@dataclass
class DeviceLampsConfig(lamps.LampsConfig):
    def build(self, threads=1):
        return DeviceLamps(self)


@dataclass
class DeviceTabletopConfig(TabletopConfig):
    """The tasks and the controller run on the device, as they do on Warp and Genesis."""

    def build(self, threads=1):
        return TabletopEnv(self, OnDevice(MujocoPhysics(Scene(self, HOST), self.num_envs, 1)))
