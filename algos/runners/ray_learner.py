"""One data-parallel learner, as a Ray actor around a `LocalTrainer`."""

import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import TCPStore  # type: ignore[attr-defined]

from algos.cluster.broadcast import Address, Member, rendezvous, use_cluster_interface
from algos.cluster.config import RayConfig
from algos.cluster.offload import release_cache
from algos.cluster.rollout_workers import RolloutPart
from algos.cluster.wire import fetch
from algos.cluster.workers import Worker
from algos.curriculum import Snapshots
from algos.evaluation import Evaluation, evaluation_starts
from algos.feature_cache import FeatureCache, Features
from algos.on_policy.learner import OnPolicyLearner
from algos.retry import Lost
from algos.rollout.batch import Rollout
from algos.rollout.video import Video
from algos.runners.config import TrainSimConfig
from algos.runners.evaluation import SimEvaluator
from algos.runners.trainer import LocalTrainer
from algos.strategy import Strategy, full_tensor, local_tensor
from algos.supervised.demonstrations import Mixture
from algos.supervised.trainer import SupervisedLearner
from sims.env import HasOfficialStarts, TaskInfo, group_of, stages_of
from vla.data.start import Start
from vla.errors import HoneError
from vla.observation import Observation
from vla.policy import Policy, Tensors
from vla.spec import Spec

_CHECKS = 20
"""Of the checkpoint, five seconds apart. NFS keeps what it knows of a file for a minute."""
_PATIENCE = timedelta(days=7)
"""Of a learner with the others. The driver can tell slow from hung, and replaces them all."""
_LARGE_FEATURES = 2**20
"""Bytes more than its frames, from which a GPU encodes a decision faster than Ray carries it."""


@dataclass(frozen=True)
class _Task:
    """A TaskInfo as plain data, since the driver need not have the simulator."""

    name: str
    instruction: str
    paraphrases: tuple[str, ...]
    group: str | None
    stage_instructions: tuple[str, ...]

    def wordings(self) -> Sequence[str]:
        return self.paraphrases


@dataclass(frozen=True)
class _OfficialTask(_Task):
    official_starts: int


def _plain(task: TaskInfo) -> TaskInfo:
    parts = task.name, task.instruction, tuple(task.wordings()), group_of(task), stages_of(task)
    if isinstance(task, HasOfficialStarts):
        return _OfficialTask(*parts, task.official_starts)
    return _Task(*parts)


@dataclass(frozen=True)
class EnvSummary:
    """All that the driver knows of the simulator and the policy."""

    tasks: list[TaskInfo]
    test_starts: list[Start]
    spec: Spec
    privileged_size: int
    chunk: int
    history: int


class LearnerWorker(Worker):
    """Rank 0 does alone what cannot be shared out: reading demonstrations, grounding, videos."""

    def __init__(
        self, threads: int, has_gpu: bool, config: TrainSimConfig, folder: Path, run_id: str
    ) -> None:
        super().__init__(threads, has_gpu)
        assert isinstance(config.cluster, RayConfig)
        self._config, self._cluster = config, config.cluster
        self._folder, self._run_id = folder, run_id
        self._size, self._policy_steps, self._encodes = 1, 0.0, False
        self._rollout: Rollout | None = None

    def ready(self) -> None:
        index = self._folder / "run.json"
        if not index.is_file() or self._run_id not in index.read_text():
            raise HoneError(
                f"The node {socket.gethostname()} cannot see the run in {self._folder}. "
                "Put out= on a file system that all nodes share, under the same path."
            )
        self._local = LocalTrainer(self._config, self._folder, self._threads, self._device)

    def host(self, size: int) -> Address:
        """Open the rendezvous of `size` learners."""
        self._store, address = rendezvous(size)
        return address

    def join(self, address: Address, rank: int, size: int) -> None:
        use_cluster_interface()
        if self._has_gpu:
            torch.cuda.set_device(0)
        dist.init_process_group(
            "nccl" if self._has_gpu else "gloo",
            store=TCPStore(*address, size) if rank else self._store,
            rank=rank,
            world_size=size,
            timeout=_PATIENCE,
        )
        self._size = size

    def open(self) -> EnvSummary:
        trainer, config = self._trainer, self._config
        tasks = trainer.open(self._size, sharded=self._cluster.strategy == "fsdp")
        env = trainer.env
        starts = evaluation_starts(env, config.evaluation.episodes, config.seed)
        size, policy = env.privileged().shape[1], trainer.policy
        plain = [*map(_plain, tasks)]
        return EnvSummary(plain, starts, env.spec, size, policy.chunk, policy.spec.history)

    def load(self, name: str | None) -> None:
        self._trainer.load(name)

    def save(self, path: Path, notes: dict[str, Any], beside: Tensors | None) -> None:
        self._trainer.save(path, notes, beside)

    def resume(self) -> Tensors:
        return self._trainer.resume()

    def shifts(self) -> dict[str, Evaluation]:
        return SimEvaluator(self._trainer).shifts()

    def splits(self) -> Any:
        return SimEvaluator(self._trainer).splits()

    def videos(self, label: str) -> list[Video]:
        return SimEvaluator(self._trainer).videos(label)

    def load_demonstrations(self) -> tuple[Snapshots, tuple[int, ...]]:
        """With the policy's `noise_shape`, which changes if the demonstrations widen its head."""
        return self._trainer.load_demonstrations(), self._trainer.policy.noise_shape

    def demonstrations(self) -> tuple[Mixture, float]:
        """Those of rank 0, for `imitation`. Each learner reads a dataset's for itself."""
        return self._trainer.demonstrations, self._trainer.own_success

    def grounding(self) -> bool:
        return self._trainer.grounding() is not None

    def imitation(self, of_rank0: tuple[Mixture, float]) -> bool:
        self._distribute()
        self._trainer.demonstrations, self._trainer.own_success = of_rank0
        return self._trainer.imitation() is not None

    def step(self, number: int) -> dict[str, float]:
        assert isinstance(self._trainer.learner, SupervisedLearner)
        return self._trainer.learner.update(number)

    def begin_rl(self, privileged_size: int) -> tuple[bool, bool]:
        """Returns whether rollouts must keep their observations, and whether their features."""
        self._trainer.close_env()
        self._distribute()
        learner = self._trainer.on_policy_learner(privileged_size)
        if self._has_gpu:
            self._encodes = has_large_features(learner.policy)
            torch.cuda.reset_peak_memory_stats()
        return learner.needs_observations, not self._encodes

    def go_alone(self) -> None:
        """Load the policy again from the last save, since DDP and FSDP change what they wrap."""
        if self._size > 1:
            self._trainer.strategy = Strategy()
            self._trainer.load()

    @property
    def _trainer(self) -> LocalTrainer:
        """With its tensors on the device."""
        self._offload.restore()
        return self._local

    def _distribute(self) -> None:
        self.go_alone()
        if self._size > 1:
            from algos.cluster.distributed import DDPStrategy, FSDPStrategy

            kind = FSDPStrategy if self._cluster.strategy == "fsdp" else DDPStrategy
            self._agree(strategy := kind(self._device))
            self._trainer.strategy = strategy

    def _agree(self, strategy: Strategy) -> None:
        """A network's file system can show a node the file that has just been replaced."""
        for _ in range(_CHECKS):
            moment = torch.tensor(self._trainer.state.wall_seconds, dtype=torch.float64)
            if len(strategy.gather(moment).unique()) == 1:
                return
            time.sleep(5)
            self._trainer.load()
        raise HoneError(
            f"The learners' nodes go on seeing different checkpoints in {self._folder}. "
            "Put out= on a file system whose caches expire. The same command resumes."
        )

    def receive(
        self, parts: dict[int, RolloutPart], rows: list[tuple[int, int]], version: int | None
    ) -> list[int]:
        """Fetch these rows of these parts, for the next update. Returns any parts that are lost."""
        fetched, lost = {}, []
        for number, ref in parts.items():
            try:
                part = fetch(ref, self._cluster.stall_seconds / 2)
                assert part
                fetched[number] = part[0]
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
        rollout, self._rollout = self._rollout, None
        assert rollout is not None
        assert rollout.decisions is not None
        learner, decisions = self._on_policy, rollout.decisions.to(self._device)
        if self._encodes and decisions.features is not None:
            budget = self._config.memory.cache_bytes
            features = encoded(decisions.features, learner.policy, budget)
            decisions = replace(decisions, features=features)
        rollout = replace(rollout, decisions=decisions)
        metrics = learner.update(rollout, iteration, spare=spare)
        self._policy_steps += metrics["policy_steps"]
        self._knows_peak = self._policy_steps > 1  # The first step is what makes Adam's moments.
        return metrics

    def weights(self) -> tuple[None, Tensors]:
        """None, to show that it is done; and from rank 0, the trainable weights."""
        gathered = ((name, full_tensor(own)) for name, own in self._local.policy.changing().items())
        return None, {name: own.cpu() for name, own in gathered if not self._local.strategy.rank}

    def host_weights(self, size: int) -> Address:
        return self._broadcast.host(size)

    def send_weights(self, names: Sequence[str], member: Member | None) -> None:
        weights = self._local.policy.changing()
        self._broadcast.send({name: weights[name] for name in names}, member)

    def make_way(self, offload: bool) -> None:
        """For the rollouts' turn. With `offload`, all but the weights that they will ask for are
        on the CPU, until the next call that needs more."""
        if self._offload.is_away or not hasattr(self._local, "policy"):
            return
        policy, learner = self._local.policy, self._local.learner
        getattr(learner, "objective", policy).zero_grad()
        if offload:
            state = learner.state_dict().values() if learner else ()
            sent = learner.weights() if isinstance(learner, OnPolicyLearner) else {}
            stay = {_address(tensor) for tensor in sent.values()}
            held = [*policy.parameters(), *policy.buffers(), *state]
            self._offload.leave(tensor for tensor in held if _address(tensor) not in stay)
        release_cache()

    @property
    def _on_policy(self) -> OnPolicyLearner:
        assert isinstance(self._trainer.learner, OnPolicyLearner)
        return self._trainer.learner


def has_large_features(policy: Policy) -> bool:
    """Such as the keys and values of a VLA's prefix."""
    seen = Observation.blank(policy.spec, "do it").to(policy.device)
    with torch.no_grad():
        sizes = [
            sum(t.nbytes for t in own.values()) for own in (policy.encode(seen), seen.tensors())
        ]
    return sizes[0] - sizes[1] > _LARGE_FEATURES


def encoded(features: Features, policy: Policy, budget: float) -> Features:
    """With as many of its observations encoded as fit in `budget` bytes."""
    cache = FeatureCache(budget)
    parts = (
        cache.add(part, policy).parts[0] if isinstance(part, Observation) else part
        for part in features.parts
    )
    return replace(features, parts=tuple(parts))


def _address(tensor: torch.Tensor) -> int:
    return local_tensor(tensor).untyped_storage().data_ptr()


def _only(rollout: Rollout, rows: list[int]) -> Rollout:
    if len(rows) == len(rollout):
        return rollout
    return rollout.keep(torch.isin(torch.arange(len(rollout)), torch.tensor(rows)))
