"""Joining Ray, reserving the slots as one placement group, and starting workers in them."""

import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import ray
from ray.util.placement_group import placement_group_table
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from algos.cluster import heartbeat, wire
from algos.cluster.config import RayConfig, Resources, WorkerPlan, amounts, plan, shortfall
from algos.cluster.local import usable_cores
from algos.cluster.workers import Worker
from algos.tracking.progress import say
from vla import trust
from vla.errors import HoneError

T = TypeVar("T", bound=Worker)
_ROOT = Path(__file__).resolve().parents[2]
_INHERITED = (
    "HONE_",
    "HF_HOME",
    "HF_HUB_",
    "HF_ENDPOINT",
    "HF_LEROBOT_HOME",
    "HF_TOKEN_PATH",
    "MS_ASSET_DIR",
    "MANISKILL_ASSET_DIR",
    "MUJOCO_GL",
    "OMP_WAIT",
    "GOMP_SPIN",
    "NCCL_",
    "MALLOC_",
    "RAY_IGNORE_UNHANDLED",
)
"""The driver's environment variables that begin so are the workers' too."""
_SECRETS = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HONE_CONSOLE_TOKEN")
"""These go in a call. Ray writes a runtime environment to its logs, and shows it to every user."""
_GPU_SHARE = 0.01
"""The slot holds the GPU. A worker asks for a little of it, so that Ray shows it that one alone."""


class Slots:
    def __init__(self, config: RayConfig, *, private: bool) -> None:
        """It waits for them only if the cluster could grow, or others could let theirs go."""
        deadline = time.monotonic() + config.wait_seconds
        while lack := shortfall((wanted := plan(config, _nodes())).slots, _nodes()):
            if private or time.monotonic() > deadline:
                raise HoneError(
                    f"{lack} Add nodes, or ask for less in cluster.slots, cluster.threads, "
                    "cluster.device or the counts of workers."
                )
            time.sleep(1)
        self.plan: WorkerPlan = wanted
        self._group = ray.util.placement_group(wanted.slots, strategy="PACK")
        if not self._group.wait(max(deadline - time.monotonic(), 5)):
            free = amounts([ray.available_resources()])
            self.release()
            raise HoneError(
                f"The run needs {amounts(wanted.slots)}, and other work on the cluster leaves "
                f"{free} free. Lower cluster.slots, or raise cluster.wait_seconds."
            )
        say(f"Workers: {wanted}")

    def alive(self) -> list[int]:
        """The slots whose node is up. Ray moves the others as soon as some node has room."""
        up = live_nodes()
        homes = placement_group_table(self._group)["bundles_to_node_id"]
        return [slot for slot, node in homes.items() if node in up]

    def substitute(self, home: int) -> int | None:
        """A slot that is alive, and like `home`."""
        slots = self.plan.slots
        return next((slot for slot in self.alive() if slots[slot] == slots[home]), None)

    def start(self, role: type[T], slot: int, *arguments: Any) -> wire.RayActor[T]:
        size = self.plan.slots[slot]
        return spawn(
            role,
            size,
            *arguments,
            num_cpus=0,
            num_gpus=_GPU_SHARE * size.get("GPU", 0),
            scheduling_strategy=PlacementGroupSchedulingStrategy(self._group, slot),
        )

    def release(self) -> None:
        """That ends every worker too."""
        ray.util.remove_placement_group(self._group)


def spawn(role: type[T], size: Resources, *arguments: Any, **options: Any) -> wire.RayActor[T]:
    """`role(threads, has_gpu, *arguments)` as a process. `options` tell Ray where."""
    secrets = {key: os.environ[key] for key in _SECRETS if key in os.environ}
    variables = {
        k: v for k, v in os.environ.items() if k.startswith(_INHERITED) and k not in secrets
    }
    if not variables.keys() & {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"}:
        variables["OMP_WAIT_POLICY"] = "passive"  # A slot's roles and simulators share its cores.
    variables["RAYON_NUM_THREADS"] = str(int(size["CPU"]))  # Tokenizers would take the whole node.
    paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    paths = [os.path.abspath(p) for p in (*paths, os.environ.get(trust.FOLDER_VARIABLE)) if p]
    first = [str(_ROOT)] * bool(paths or (_ROOT / "pyproject.toml").exists())
    variables["PYTHONPATH"] = os.pathsep.join(first + paths)
    variables["HONE_DRIVER_FOLDER"] = os.getcwd()
    variables["TORCH_CPP_LOG_LEVEL"] = os.environ.get("TORCH_CPP_LOG_LEVEL", "ERROR")
    if "GPU" not in size:
        variables["CUDA_VISIBLE_DEVICES"] = ""
    remote: Any = ray.remote(role).options(runtime_env={"env_vars": variables}, **options)
    handle = remote.remote(int(size["CPU"]), "GPU" in size, *arguments)
    worker: wire.RayActor[T] = wire.RayActor(handle, heartbeat.new_name())
    worker.submit(Worker.begin, worker.name, secrets)
    return worker


@contextmanager
def reserved(config: RayConfig) -> Iterator[Slots]:
    with connected(config) as private:
        slots = Slots(config, private=private)
        try:
            yield slots
        finally:
            slots.release()


@contextmanager
def connected(config: RayConfig) -> Iterator[bool]:
    """Yields whether the Ray is a private one. A program that has joined one itself keeps that."""
    # A failed call has several results. One is read, and Ray would print a traceback for the rest.
    os.environ.setdefault("RAY_IGNORE_UNHANDLED_ERRORS", "1")
    with ExitStack() as stack:
        private = False
        if not ray.is_initialized():
            address = config.address or os.environ.get("RAY_ADDRESS")
            private = not address
            stack.callback(ray.shutdown)
            _join(address) if address else _start_private()
        wire.send_tensors_as_arrays()
        yield private
        heartbeat.forget_all()


def _join(address: str) -> None:
    try:
        _require_head(address)
        _init(address)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise HoneError(
            f"Cannot join the Ray cluster at {address}: {str(error).strip().splitlines()[0]}\n"
            "Run this on one of its nodes, with its token if it has one; `ray status` must work. "
            "For a private Ray on this machine, leave out cluster.address and RAY_ADDRESS."
        ) from error


def _start_private() -> None:
    """It listens on loopback alone, and reports to nobody."""
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    _init("local", num_cpus=usable_cores(), include_dashboard=False, _node_ip_address="127.0.0.1")


def _init(address: str, **options: Any) -> None:
    """Errors and SIGTERM stay ours to handle."""
    hook, handler = sys.excepthook, signal.getsignal(signal.SIGTERM)
    with chdir(_ROOT):  # Workers search this folder first, and the user's may have an algos/.
        ray.init(address, logging_level=logging.ERROR, **options)
    sys.excepthook = hook
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)


def live_nodes() -> dict[str, Resources]:
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def _nodes() -> list[Resources]:
    return list(live_nodes().values())


def _require_head(address: str) -> None:
    """Raise unless something listens at HOST:PORT. Ray would go on trying for many minutes."""
    if address == "auto":
        from ray._private.utils import read_ray_address

        if not (address := read_ray_address() or ""):
            return  # Ray looks among this machine's processes, and is quick to say no.
    parts = urlsplit(f"//{address}")
    if not parts.hostname or not parts.port:
        raise ValueError("that is not HOST:PORT.")
    try:
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except OSError as error:
        raise ConnectionError(f"nothing answers at {address} ({error}).") from error
