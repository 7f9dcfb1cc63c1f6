"""PPO on the tabletop for one family or 24 GB preset, with random weights: time and peak memory.

python benchmarks/_family_ppo.py '{"name": "pi05", "device": "cuda"}'   # the fields of a Case
"""

import json
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from _shared import ROOT
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

# isort: split
from _random_models import WRITERS, Data, Size, randomize, write_resnet

from algos.cluster.local import ClusterConfig
from algos.memory import MemoryConfig, MemoryUse, estimate, place
from algos.on_policy.config import OnPolicyConfig
from algos.on_policy.learner import OnPolicyLearner
from algos.on_policy.loop import train_on_policy
from algos.rollout.collector import LocalCollector
from algos.rollout.starts import Purpose, RoundRobin
from algos.supervised.behaviour_cloning import ImitationConfig
from algos.tracking.clock import Clock
from sims.env import Env
from sims.mujoco.env import MujocoConfig
from sims.tasks.task import AXES
from vla.config import build, merge
from vla.critics.reward import EnvReward
from vla.data.episode import Episode
from vla.errors import HoneError, is_out_of_memory
from vla.families.family import FamilyConfig
from vla.files import read_yaml
from vla.memory import GB
from vla.policy import Policy
from vla.pretrained.tuning import with_precision

NO_IMITATION = ImitationConfig(steps=0)
_KL = {"target": None, "undo": 1e30}
_ALGO = {"iterations": 2, "epochs": 1, "lr": 1e-6, "critic": {"warmup": 0}, "kl": _KL}
"""Every update takes all its steps and is kept, so the second has Adam's moments from its start."""


@dataclass
class Case:
    name: str
    """A family, or a preset such as pi05_24gb, whose own settings come before those below."""
    device: str = "cpu"
    threads: int | None = None
    size: Size = field(default_factory=Size)
    tuning: dict[str, Any] = field(default_factory=dict)
    envs: int = 16
    """Each rolls out one episode in an iteration."""
    decisions: int = 4
    """In an episode."""
    minibatches: int = 2
    micro_batch: int = 8
    cameras: tuple[str, ...] = ("front", "wrist")


@dataclass(frozen=True)
class Job:
    policy: FamilyConfig
    sim: MujocoConfig
    algo: OnPolicyConfig
    memory: MemoryConfig


def read_preset(name: str) -> Data:
    """Its keys, over those of the experiments that it extends. Hydra may not be installed."""
    data = read_yaml(ROOT / "configs" / "experiment" / f"{name}.yaml")
    bases = [read_preset(base) for base in data["defaults"] if isinstance(base, str)]
    return reduce(merge, [*bases, data])


def prepare(case: Case, folder: Path) -> Job:
    """Write the model to `folder`. The robot has LIBERO's sizes of frame, state and action."""
    family, _, is_preset = case.name.partition("_")
    preset = read_preset(case.name) if is_preset else {}
    own = WRITERS[family](folder, case.size) | {"statistics": "fresh"}
    data = merge(merge(own, preset.get("policy", {})), {"tuning": case.tuning})
    if "source" in own:
        data["source"] = own["source"]
        data.pop("tokenizer", None)
    elif data["tuning"]["mode"] == "frozen":
        data["image_model"] = write_resnet(folder)
    policy = build(FamilyConfig, data)  # type: ignore[type-abstract]
    envs, steps = preset.get("sim", {}).get("num_envs", case.envs), case.decisions * data["chunk"]
    suite: list[Any] = MujocoConfig().tasks
    tasks = [replace(task, axes=AXES, max_steps=steps) for task in suite]
    sim = MujocoConfig(tasks=tasks, num_envs=envs, cameras=case.cameras, image_size=256)
    algo = merge(preset.get("algo", {"bootstrap": "never"}), _ALGO)
    algo |= {"episodes": envs, "minibatches": case.minibatches}
    if policy.tuning.mode == "full" and "source" in own:  # As a job has it by default.
        algo = merge(algo, {"kl": {"undo": None}})
    memory = build(MemoryConfig, preset.get("memory", {"micro_batch": case.micro_batch}))
    return Job(policy, sim, build(OnPolicyConfig, algo), memory)


def load(config: FamilyConfig, env: Env, device: torch.device) -> Policy:
    """With the statistics of small random motions about a start."""
    policy = with_precision(config, device).build(env.spec).eval()
    draws, action = np.random.default_rng(0), env.spec.action
    actions = draws.uniform(action.low, action.high, (100, len(action.low))).astype(np.float32)
    states = env.observe(images=False).state[0].numpy() + draws.normal(0, 0.02, (101, 1))
    frames, sources = np.zeros(0, np.int64), np.zeros(100, np.uint8)
    episode = Episode("go", actions, states.astype(np.float32), {}, frames, sources)
    policy.fit_demonstrations([episode])
    return place(policy, device)


def open_env(sim: MujocoConfig, threads: int) -> Env:
    """It has drawn once, so its renderer holds what it needs."""
    env = sim.build(threads)
    env.reset(RoundRobin(env.tasks, Purpose.TRAINING, 0).pick(0, env.num_envs))
    env.observe()
    return env


def measure(case: Case) -> Data:
    threads, device = ClusterConfig(case.threads, case.device).claim()
    with ExitStack() as stack:
        job = prepare(case, Path(stack.enter_context(TemporaryDirectory())))
        env = stack.enter_context(open_env(job.sim, threads))
        dtype = with_precision(job.policy, device).tuning.precision
        fastest, peak, began = _matmul_flops(device, dtype), _Peak(device), time.perf_counter()
        randomize(policy := load(job.policy, env, device))
        loading = time.perf_counter() - began
        needs = estimate(policy, env, job.memory, NO_IMITATION, job.algo)
        # The allocator's own count leaves out the CUDA context, which is reported apart.
        estimated = sum(need.size for need in needs if need.name != "the CUDA context")
        print(f"The estimate is {estimated / GB:.1f} GB.", file=sys.stderr, flush=True)
        peak.reset()
        seconds, flops, metrics = _timed(policy, env, job)
        memory = peak.read()
    busy = {part: flops[part] / seconds[part] / fastest for part in ("inference", "update")}
    return {
        "parameters": sum(p.numel() for p in policy.parameters()),
        "trainable": sum(p.numel() for p in policy.trainable().values()),
        "tuning": job.policy.tuning.mode,
        "dtype": str(dtype).removeprefix("torch."),
        "load_seconds": loading,
        "iteration_seconds": seconds,
        "matmul_tflops": fastest / 1e12,
        "arithmetic_share": busy | {"iteration": flops.total() / seconds["iteration"] / fastest},
        **memory,
        "estimate_gb": estimated / GB,
        "estimate_error": estimated / GB / memory["peak_gb"] - 1,
        "estimate": gigabytes(needs),
        **{key: metrics[key] for key in ("log_prob_gap", "log_prob_gap_max", "kl")},
        **{key: metrics[key] for key in ("env_steps", "policy_steps", "skipped")},
    }


def gigabytes(needs: list[MemoryUse]) -> dict[str, float]:
    return {need.name: round(need.size / GB, 3) for need in needs if need.size}


def iterations(
    policy: Policy, env: Env, job: Job, clock: Clock | None = None
) -> Iterator[tuple[int, dict[str, float]]]:
    algo, size, limit = job.algo, env.privileged().shape[1], job.memory.micro_batch
    learner = OnPolicyLearner(policy, algo, privileged_size=size, micro_batch=limit)
    reward = EnvReward().build(env.spec)
    cache = job.memory.cache_bytes
    collector = LocalCollector(env, policy, reward, algo.needs_bootstrap, clock, cache)
    picker = RoundRobin(env.tasks, Purpose.TRAINING, 0)
    return train_on_policy(collector, learner, picker, algo, clock=clock)


def _timed(policy: Policy, env: Env, job: Job) -> tuple[dict[str, float], Counter[str], Data]:
    """The first iteration warms up and counts the arithmetic. The second is timed."""
    clock = _WaitingClock(policy.device)
    training, counter, logs = iterations(policy, env, job, clock), _FlopCounter(clock), []
    for mode in (counter, nullcontext()):
        clock.seconds.clear()
        with mode, clock("iteration"):
            logs.append(next(training)[1])
    work = logs[1]["env_steps"] / logs[0]["env_steps"]
    flops = Counter({part: round(count * work) for part, count in counter.flops.items()})
    return clock.seconds, flops, logs[1]


class _WaitingClock(Clock):
    """Each part ends when the device has done its work."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device, self.part = device, ""

    @contextmanager
    def __call__(self, name: str, device: torch.device | None = None) -> Iterator[None]:
        outer, self.part = self.part, name
        with super().__call__(name):
            yield
            _wait(self._device)
        self.part = outer


class _FlopCounter(TorchDispatchMode):
    """Of matrix products, convolutions and attention, recomputed ones included."""

    def __init__(self, clock: _WaitingClock) -> None:
        super().__init__()
        self._clock, self.flops = clock, Counter[str]()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if count := flop_registry.get(func.overloadpacket):
            self.flops[self._clock.part] += count(*args, **kwargs or {}, out_val=result)
        return result


class _Peak:
    """On a CPU: the process's resident memory, less mapped files and what it held at first."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._before = _status("RssAnon") if device.type == "cpu" else 0

    def reset(self) -> None:
        if self._device.type == "cpu":
            Path("/proc/self/clear_refs").write_text("5")
        else:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(self._device)

    def read(self) -> dict[str, float]:
        if (device := self._device).type == "cpu":
            files = _status("RssFile") + _status("RssShmem")
            return {"peak_gb": (_status("VmHWM") - files - self._before) / GB}
        free, total = torch.cuda.mem_get_info(device)
        outside = total - free - torch.cuda.memory_reserved(device)
        return {
            "peak_gb": torch.cuda.max_memory_allocated(device) / GB,
            "context_gb": outside / GB,  # Of CUDA and EGL, and of any other process on the card.
            "card_gb": (torch.cuda.max_memory_reserved(device) + outside) / GB,
        }


def _status(name: str) -> int:
    return 1024 * int(re.findall(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def _matmul_flops(device: torch.device, dtype: torch.dtype) -> float:
    """Per second, in the fastest of a few products of large random matrices."""
    side, laps = 768 if device.type == "cpu" else 8192, []
    matrix = torch.randn(side, side, dtype=dtype, device=device)
    for _ in range(5):
        _wait(device)
        began = time.perf_counter()
        matrix @ matrix.T
        _wait(device)
        laps.append(time.perf_counter() - began)
    return 2 * side**3 / min(laps)


def _wait(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


if __name__ == "__main__":
    try:
        print(json.dumps(measure(build(Case, json.loads(sys.argv[1])))))
    except Exception as error:
        if not (isinstance(error, HoneError) or is_out_of_memory(error)):
            raise
        sys.exit(str(error))
