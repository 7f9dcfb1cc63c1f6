"""A learner as a Ray actor: a Workshop, and its place among the others."""

import os
import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import groupby
from pathlib import Path
from typing import Any

import ray
import torch
import torch.distributed as dist
from torch.distributed import TCPStore  # type: ignore[attr-defined]

from algos.cluster.config import Lost, RayConfig
from algos.cluster.wire import Ref, fetch
from algos.cluster.workers import Worker
from algos.curriculum import Snapshots
from algos.evaluation import exam
from algos.on_policy.learner import OnPolicyLearner
from algos.rollout.batch import Rollout
from algos.runners.config import TrainSimConfig
from algos.runners.trainer import LocalTrainer
from algos.strategy import Strategy, whole
from algos.supervised.demonstrations import Mixture
from algos.supervised.trainer import SupervisedLearner
from algos.tracking.clock import Clock
from sims.env import HasOfficialStarts, TaskInfo, group_of
from vla.data.start import Start
from vla.errors import HoneError
from vla.policy import Tensors
from vla.spec import Spec

_LOOKS = 20
"""At the checkpoint, five seconds apart. NFS keeps what it knows of a file for a minute."""


@dataclass(frozen=True)
class _Task:
    """A TaskInfo as plain data, since the driver need not have the simulator."""

    name: str
    instruction: str
    ways: tuple[str, ...]
    group: str | None

    def wordings(self) -> Sequence[str]:
        return self.ways


@dataclass(frozen=True)
class _OfficialTask(_Task):
    official_starts: int


def _plain(task: TaskInfo) -> TaskInfo:
    parts = task.name, task.instruction, tuple(task.wordings()), group_of(task)
    if isinstance(task, HasOfficialStarts):
        return _OfficialTask(*parts, task.official_starts)
    return _Task(*parts)


@dataclass(frozen=True)
class EnvSummary:
    """All that the driver knows of the simulator and the policy."""

    tasks: list[TaskInfo]
    exam: list[Start]
    spec: Spec
    privileged_size: int
    chunk: int
    noise_shape: tuple[int, ...]


class LearnerWorker(Worker):
    """The first is the chief. What cannot be shared out, it does alone."""

    def __init__(
        self, threads: int, has_gpu: bool, config: TrainSimConfig, folder: Path, run_id: str
    ) -> None:
        super().__init__(threads, has_gpu)
        assert isinstance(config.cluster, RayConfig)
        self._config, self._cluster = config, config.cluster
        self._folder, self._run_id = folder, run_id
        self._size = 1
        self._rollout: Rollout | None = None

    def ready(self) -> None:
        index = self._folder / "run.json"
        if not index.is_file() or self._run_id not in index.read_text():
            raise HoneError(
                f"The node {socket.gethostname()} cannot see the run in {self._folder}. "
                "Put out= on a file system that all nodes share, under the same path."
            )
        self._shop = LocalTrainer(self._config, self._folder, self._threads, self._device, Clock())

    def host(self, size: int) -> tuple[str, int]:
        """Open the place where `size` learners meet, on this node's address in the cluster."""
        address = ray.util.get_node_ip_address()
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        listener = socket.create_server((address, 0), family=family)
        port = listener.getsockname()[1]
        self._meeting = TCPStore(
            address, port, size, True, wait_for_workers=False, master_listen_fd=listener.detach()
        )
        return address, port

    def meet(self, place: tuple[str, int], rank: int, size: int) -> None:
        import psutil  # Ray brings it.

        own = ray.util.get_node_ip_address()
        for name, addresses in psutil.net_if_addrs().items():
            if any(address.address == own for address in addresses):
                os.environ.setdefault("GLOO_SOCKET_IFNAME", name)  # Not the host name's guess.
        if self._has_gpu:
            torch.cuda.set_device(0)
        dist.init_process_group(
            "nccl" if self._has_gpu else "gloo",
            store=TCPStore(*place, size) if rank else self._meeting,
            rank=rank,
            world_size=size,
            timeout=timedelta(seconds=self._cluster.stall_seconds),
        )
        self._size = size

    def open(self) -> EnvSummary:
        shop = self._shop
        shop.load()
        shop.announce(self._size, sharded=self._cluster.strategy == "fsdp")
        env, policy, config = shop.env, shop.policy, self._config
        tasks = [_plain(task) for task in env.tasks]
        starts = exam(env, config.evaluation.episodes, config.seed)
        size = env.privileged().shape[1]
        return EnvSummary(tasks, starts, env.spec, size, policy.chunk, policy.noise_shape)

    def do(self, method: str, *arguments: Any) -> Any:
        """One of the Workshop's methods that deal in plain data."""
        self._offload.restore()
        return getattr(self._shop, method)(*arguments)

    def demonstrate(self) -> tuple[Snapshots, tuple[int, ...]]:
        """With the policy's `noise_shape`, which changes if the demonstrations widen its head."""
        return self.do("demonstrate"), self._shop.policy.noise_shape

    def episodes(self) -> tuple[Mixture, float]:
        """The chief's, for `imitation`. Each learner reads a dataset's for itself."""
        return self._shop.imitated, self._shop.own_success

    def grounding(self) -> bool:
        return self._shop.grounding() is not None

    def imitation(self, chiefs: tuple[Mixture, float]) -> bool:
        self._team_up()
        self._shop.imitated, self._shop.own_success = chiefs
        return self._shop.imitation() is not None

    def step(self, number: int) -> dict[str, float]:
        assert isinstance(self._shop.learner, SupervisedLearner)
        return self._shop.learner.update(number)

    def reinforcement(self, privileged_size: int) -> bool:
        """Returns whether rollouts must keep their observations."""
        self._shop.close()
        self._team_up()
        return self._shop.improver(privileged_size).needs_observations

    def withdraw(self) -> None:
        """Take the policy afresh from the last save: a team changes the one that it adopts."""
        self._offload.restore()
        if self._size > 1:
            self._shop.team = Strategy()
            self._shop.load()

    def _team_up(self) -> None:
        self.withdraw()
        if self._size > 1:
            from algos.cluster.distributed import DDPStrategy, FSDPStrategy

            team = (FSDPStrategy if self._cluster.strategy == "fsdp" else DDPStrategy)(self._device)
            self._agree(team)
            self._shop.team = team

    def _agree(self, team: Strategy) -> None:
        """A network's file system can show a node the file that has just been replaced."""
        for _ in range(_LOOKS):
            moment = torch.tensor(self._shop.ledger.wall_seconds, dtype=torch.float64)
            if len(team.gather(moment).unique()) == 1:
                return
            time.sleep(5)
            self._shop.load()
        raise HoneError(
            f"The learners' nodes go on seeing different checkpoints in {self._folder}. "
            "Put out= on a file system whose caches expire. The same command resumes."
        )

    def receive(
        self, parts: dict[int, Ref], rows: list[tuple[int, int]], version: int
    ) -> list[int]:
        """Fetch these rows of these parts, for the next update. Returns any parts that are lost."""
        fetched, lost = {}, []
        for number, ref in parts.items():
            try:
                fetched[number] = fetch(ref, self._cluster.stall_seconds / 2)[0]
            except Lost:
                lost.append(number)
        if not lost:
            first, *rest = (
                _only(fetched[number], [row for _, row in run])
                for number, run in groupby(rows, lambda pair: pair[0])
            )
            self._rollout = replace(sum(rest, first), version=version)
        return lost

    def update(self, iteration: int, spare: bool) -> dict[str, float]:
        self._offload.restore()
        rollout, self._rollout = self._rollout, None
        assert rollout is not None
        assert rollout.decisions is not None
        rollout = replace(rollout, decisions=rollout.decisions.to(self._device))
        return self._improver.update(rollout, iteration, spare=spare)

    def weights(self) -> tuple[None, Tensors]:
        """Word that it is done, and from the chief, what learns."""
        self._offload.restore()
        gathered = ((name, whole(tensor)) for name, tensor in self._improver.weights().items())
        return None, {name: tensor.cpu() for name, tensor in gathered if not self._shop.team.rank}

    def rest(self) -> None:
        """Leave the device, until the next call that needs it."""
        self._offload.restore()
        if not hasattr(self._shop, "policy"):
            return
        policy, learner = self._shop.policy, self._shop.learner
        getattr(learner, "objective", policy).zero_grad()
        state = learner.state_dict().values() if learner else ()
        self._offload.leave([*policy.parameters(), *policy.buffers(), *state])

    @property
    def _improver(self) -> OnPolicyLearner:
        assert isinstance(self._shop.learner, OnPolicyLearner)
        return self._shop.learner


def _only(rollout: Rollout, rows: list[int]) -> Rollout:
    if len(rows) == len(rollout):
        return rollout
    return rollout.keep(torch.isin(torch.arange(len(rollout)), torch.tensor(rows)))
