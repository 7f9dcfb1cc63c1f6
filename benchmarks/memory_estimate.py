"""The memory estimate against the peak that PPO reaches on a Linux CPU, with random weights.

python benchmarks/memory_estimate.py
python benchmarks/memory_estimate.py --only pi05 oft --modes lora --share 0.5
python benchmarks/memory_estimate.py --presets   # the estimates of the 24 GB presets, on a GPU
"""

import argparse
import importlib
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import torch
from _shared import report
from torch import nn

# isort: split
from _family_ppo import NO_IMITATION, Case, gigabytes, load, measure, open_env, prepare, read_preset
from _random_models import WRITERS, Size

from algos.memory import estimate
from algos.on_policy.config import OnPolicyConfig
from sims.libero.env import LiberoConfig
from vla.config import build
from vla.memory import GB

MODES = ("frozen", "lora", "full")
PRESETS = ("pi05_24gb", "oft_24gb")
SHARES = {
    "pi0": (0.15, 0.11, 0.11),
    "pi05": (0.3, 0.11, 0.11),
    "openvla": (0.13, 0.15, 0.04),
    "oft": (0.2, 0.15, 0.04),
    "smolvla": (1, 1, 1),
    "groot": (0.1, 0.1, 0.15),
    "act": (1, None, 1),
    "diffusion": (1, None, 1),
}
"""Of the published depth, in each of MODES: what one core trains in seconds, and within 9 GB."""
_LATE_IMPORTS = ("peft", "torch._dynamo", "vla.families.groot.policy", "vla.families.pi.policy")
"""Code, which the estimate leaves out. It is loaded before the measurement begins."""


def compare(family: str, mode: str, share: float) -> dict[str, Any]:
    """In a process of its own: two iterations of two decisions, in micro-batches of one."""
    tuning = {"mode": mode} | ({} if family in ("act", "diffusion") else {"dtype": "bfloat16"})
    sizes = {"envs": 2, "decisions": 1, "minibatches": 1, "micro_batch": 1}
    case = Case(family, "cpu", 1, Size(share), tuning, cameras=("front",), **sizes)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        found = process.submit(measure, case).result()
    keys = ("parameters", "trainable", "peak_gb", "estimate_gb", "estimate_error", "estimate")
    return {"share": share} | {key: found[key] for key in (*keys, "log_prob_gap", "kl")}


def preset_estimate(name: str) -> dict[str, Any]:
    """For its whole iteration on LIBERO. Frozen weights stay in their file, and are never read."""

    def cast(module: nn.Module, dtype: torch.dtype) -> None:
        for parameter in module.parameters():
            parameter.data = parameter.data.to(dtype)

    preset = read_preset(name)
    libero = replace(build(LiberoConfig, preset["sim"]), renderer="own")
    libero.workers.variables["MUJOCO_GL"] = "egl"
    with (
        TemporaryDirectory() as folder,
        mock.patch("vla.pretrained.tuning._cast", cast),
        mock.patch("vla.pretrained.weights._is_finite", return_value=True),
    ):
        job = prepare(Case(name), Path(folder))
        with open_env(job.sim, 1) as env:
            env.max_steps, env.graphics_bytes = (
                preset["sim"]["max_steps"],
                libero.graphics_bytes(16),
            )
            policy = load(job.policy, env, torch.device("cpu"))
            settings = (job.memory, NO_IMITATION, build(OnPolicyConfig, preset["algo"]))
            needs = estimate(policy, env, *settings, device=torch.device("cuda"))
    return {"estimate_gb": sum(need.size for need in needs) / GB, "estimate": gigabytes(needs)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=WRITERS, default=list(WRITERS))
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--share", type=float, help="of the published depth; 1 is full size")
    parser.add_argument("--presets", action="store_true", help="only estimate the 24 GB presets")
    options = parser.parse_args()
    if options.presets:
        report({name: preset_estimate(name) for name in PRESETS})
        return
    for module in _LATE_IMPORTS:
        importlib.import_module(module)
    cases = {}
    for family in options.only:
        for mode, share in zip(MODES, SHARES[family], strict=True):
            if share and mode in options.modes:
                began = time.monotonic()
                cases[f"{family} {mode}"] = own = compare(family, mode, options.share or share)
                print(
                    f"{family:<10}{mode:<7}{own['parameters'] / 1e6:>6,.0f} M parameters, "
                    f"peak {own['peak_gb']:.2f} GB, estimate {own['estimate_gb']:.2f} GB "
                    f"({own['estimate_error']:+.1%}), in {time.monotonic() - began:.0f} s",
                    flush=True,
                )
    worst = max((abs(own["estimate_error"]) for own in cases.values()), default=None)
    report({"worst_error": worst, "cases": cases})


if __name__ == "__main__":
    main()
