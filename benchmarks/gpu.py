"""Checks and times every GPU path that is installed, in ten minutes. It exits with 1 if one fails.

python benchmarks/gpu.py
python benchmarks/gpu.py --only pi05_24gb oft_24gb
python benchmarks/gpu.py --only warp --sizes 1024 16384 --minutes 30
python benchmarks/gpu.py --cpu

Each family and 24 GB preset takes PPO iterations on the tabletop, at full size and with random
weights. That needs no network. The simulators and the tests then share the time that is left.
"""

import argparse
import importlib.util
import json
import math
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import torch
from _shared import ROOT, report

from vla.errors import HoneError, require_extra

Figures = dict[str, Any]
_CPU_SIZES = (2, 4)
_LEAST_SUCCESS = 0.9
"""An expert fails if its whole 95% interval lies below this."""
_SOFTWARE = "llvmpipe|softpipe|swrast"
_SHORT_RUN = (
    "grounding.scenes=24",
    "grounding.steps=20",
    "grounding.batch_size=8",
    "imitation.demos_per_task=1",
    "imitation.steps=20",
    "algo.iterations=2",
    "algo.critic.warmup=1",
    "evaluation.episodes=6",
    "evaluation.videos=0",
)
"""Every stage of train-sim, through one update of the policy. It learns next to nothing."""


@dataclass(frozen=True)
class Simulator:
    name: str
    sizes: tuple[int, ...]
    """Numbers of envs to time on a GPU."""
    modules: tuple[str, ...] = ()
    """What the extra of its name brings."""
    on_gpu: tuple[str, ...] = ()
    on_cpu: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)


_CUDA, _CPU = ("sim.device=cuda",), ("sim.device=cpu",)
SIMULATORS = {
    "egl": Simulator("mujoco", (64, 256, 1024), variables={"MUJOCO_GL": "egl"}),
    "warp": Simulator("warp", (256, 1024, 4096), ("mujoco_warp", "warp"), _CUDA, _CPU),
    "maniskill": Simulator(
        "maniskill", (64, 256, 1024), ("mani_skill",), ("sim.backend=gpu",), ("sim.backend=cpu",)
    ),
    "genesis": Simulator("genesis", (64, 256, 1024), ("genesis",), _CUDA, _CPU),
}
_LOADING = ("transformers", "tokenizers", "accelerate")
FAMILIES = {
    "pi05_24gb": _LOADING,
    "oft_24gb": (*_LOADING, "peft"),
    "pi05": _LOADING,
    "oft": (*_LOADING, "peft"),
    "pi0": _LOADING,
    "smolvla": _LOADING,
    "groot": (*_LOADING, "PIL"),
    "openvla": (*_LOADING, "peft"),
    "act": (),
    "diffusion": (),
}
"""What each imports beyond `_BASE`."""
_BASE = ("mujoco", "OpenGL", "yaml", "safetensors", "rich")
_COMMANDS = ("hydra", "omegaconf", "cv2", "httpx2", "jinja2", "transformers")
"""What the other paths import as well, since they run Hone's commands."""
_TINY = {"size": {"share": 0.05, "divisor": 8}, "envs": 2, "decisions": 1, "minibatches": 1}
_CARD_GB = 24
_PARTS = ("physics", "rendering", "inference", "update")
_LEAST_SECONDS = 20
"""With less time left than this, no process is started."""
PATHS = (*FAMILIES, *SIMULATORS, "learner", "tests")


@dataclass(frozen=True)
class Part:
    """What one process does."""

    name: str
    command: Sequence[str | Path]
    parse: Callable[[str], Figures]
    """From the last line of its output to its `status`, a `summary` and any figures."""
    variables: dict[str, str] = field(default_factory=dict)


def parts(path: str, sizes: Sequence[int] | None, gpu: bool, scratch: Path) -> Iterator[Part]:
    """Raises HoneError, with the fix, if `path` is not installed."""
    needed = (*_BASE, *FAMILIES.get(path, _COMMANDS))
    if missing := [name for name in needed if not importlib.util.find_spec(name)]:
        fix = 'In your clone of Hone, run: pip install ".[vla]"'
        raise HoneError(f"This needs {', '.join(missing)}. {fix}")
    if path in FAMILIES:
        yield family_part(path, gpu, scratch)
        return
    if path == "tests":
        require_extra("dev", "pytest")
        pytest = ["-m", "pytest", "-q", "-m", "gpu", "-p", "no:cacheprovider", "--color=no"]
        yield Part("pytest", [*pytest, "--tb=line"], parse_tests)
        return
    sim = SIMULATORS.get(path, Simulator("mujoco", ()))
    require_extra(sim.name, *sim.modules)
    keys = [f"sim={sim.name}", *(sim.on_gpu if gpu else sim.on_cpu)]
    keys.append(f"cluster.device={'cuda' if gpu else 'cpu'}")
    if path != "learner":
        check = ["scripts/check_sim.py", *keys, f"sim.num_envs={32 if gpu else 2}"]
        yield Part("conformance", check, parse_conformance, sim.variables)
        for size in sizes or (sim.sizes if gpu else _CPU_SIZES):
            speed = ["benchmarks/_sim_speed.py", *keys, f"sim.num_envs={size}"]
            yield Part(f"{size} envs", speed, lambda line: parse_speed(line, gpu), sim.variables)
    if path != "egl":
        batch = [f"{key}={96 if gpu else 6}" for key in ("sim.num_envs", "algo.episodes")]
        train = ["scripts/train_sim.py", *keys, *_SHORT_RUN, *batch, f"out={scratch / path}"]
        yield Part("train-sim", train, parse_training)


def family_part(name: str, gpu: bool, scratch: Path) -> Part:
    is_preset = name.endswith("_24gb")  # Its episodes are long enough to fill its feature cache.
    case: Figures = {"device": "cuda", "decisions": 16 if is_preset else 4}
    if not gpu:  # In the precision that a GPU has by default.
        case = _TINY | {"micro_batch": 1, "tuning": {"dtype": "bfloat16"} if FAMILIES[name] else {}}
    command = ["benchmarks/_family_ppo.py", json.dumps(case | {"name": name})]
    parse = partial(parse_family, card_gb=_CARD_GB if is_preset else math.inf)
    return Part("PPO", command, parse, {"HF_HUB_OFFLINE": "1", "TMPDIR": str(scratch)})


def parse_family(line: str, card_gb: float = math.inf) -> Figures:
    found, faults = json.loads(line), []
    seconds = found["iteration_seconds"]
    if found["skipped"] or not found["policy_steps"]:
        faults.append("A loss or a gradient was not finite.")
    if found.get("card_gb", 0) > card_gb:
        faults.append(f"With CUDA's and EGL's own, it took {found['card_gb']:.1f} GB of the card.")
    by_part = ", ".join(f"{part} {seconds[part]:.2f}" for part in _PARTS)
    summary = (
        f"{found['parameters'] / 1e6:,.0f} M parameters, {found['tuning']}, {found['dtype']}\n"
        f"{seconds['iteration']:.2f} s for {found['env_steps']} steps: {by_part}\n"
        f"peak {found['peak_gb']:.2f} GB, estimate {found['estimate_gb']:.2f} GB; "
        f"{found['arithmetic_share']['iteration']:.0%} of {found['matmul_tflops']:.3g} TFLOP/s; "
        f"log-probability gap {found['log_prob_gap']:.1e}, at most {found['log_prob_gap_max']:.1e}"
    )
    return found | _outcome(summary, faults)


def parse_conformance(line: str) -> Figures:
    found = json.loads(line)
    counts = ", ".join(f"{len(found[key])} {key}" for key in ("passed", "failed", "skipped"))
    faults = [f"{c['name']}: {c['detail']}" for c in found["checks"] if c["status"] == "failed"]
    return _outcome(counts, faults) | {key: found[key] for key in ("failed", "skipped")}


def parse_speed(line: str, gpu: bool) -> Figures:
    found = json.loads(line)
    expert, renderer, faults = found["expert"], found.get("opengl", ""), []
    if expert["high"] < _LEAST_SUCCESS:
        faults.append(f"The expert's success is below {_LEAST_SUCCESS:.0%}.")
    if gpu and re.search(_SOFTWARE, renderer):
        faults.append(
            f"EGL draws on the CPU, with {renderer}. Install the EGL part of NVIDIA's driver. "
            "In a container, set NVIDIA_DRIVER_CAPABILITIES=all."
        )
    summary = (
        f"{found['steps_per_second']:,.0f} steps/s, {found['frames_per_second']:,.0f} frames/s, "
        f"expert {expert['success']:.1%} of {expert['episodes']}, {found['faults']} faults"
    )
    return found | _outcome(summary, faults)


def parse_training(line: str) -> Figures:
    found = json.loads(line)
    figures = {key: found[key] for key in ("episodes", "env_steps")}
    words = f"RL on {found['episodes']} episodes, {found['env_steps']} steps"
    return figures | {"stage_seconds": found["seconds"]} | _outcome(words, [])


def parse_tests(line: str) -> Figures:
    counts = {word: int(count) for count, word in re.findall(r"(\d+) ([a-z]+)", line)}
    if not counts:
        raise ValueError(line)
    if counts.keys() & {"failed", "error", "errors"}:
        return _outcome(line, ["To see which, run: python -m pytest -m gpu"])
    return {"status": "passed" if "passed" in counts else "skipped", "summary": line}


def run(part: Part, limit: float) -> Figures:
    """In a process group of its own, all of which ends with it."""
    variables = {k: v for k, v in os.environ.items() if k != "PYOPENGL_PLATFORM"} | part.variables
    began, command = time.monotonic(), [sys.executable, *part.command]
    with TemporaryFile() as out, TemporaryFile() as err:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            cwd=ROOT,
            env=variables,
            process_group=0,
        )
        try:
            status: int | None = process.wait(limit)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        for file in (out, err):
            file.seek(0)
        lines, errors = (f.read().decode(errors="replace").splitlines() for f in (out, err))
    spent = {"seconds": time.monotonic() - began}
    if status is None:
        fix = "If it is only slow, raise --limit and --minutes."
        return _outcome(f"not done in {limit:.0f} s", [fix]) | spent
    with suppress(ValueError, LookupError, TypeError):  # It ended without its result.
        figures = part.parse(lines[-1])
        if not status or figures["status"] == "failed":
            return figures | spent
    return _outcome(f"exit status {status}", (errors or lines)[-6:] or ["It said nothing."]) | spent


def run_before(deadline: float, part: Part, limit: float) -> Figures:
    """A part that the whole command's time cuts short has not failed."""
    if (left := deadline - time.monotonic()) > _LEAST_SECONDS:
        figures = run(part, min(limit, left))
        if figures["status"] != "failed" or time.monotonic() < deadline:
            return figures
    return {"status": "skipped", "summary": "No time was left. Use --only, or raise --minutes."}


def _outcome(summary: str, faults: Sequence[str]) -> Figures:
    return {"status": "failed" if faults else "passed", "summary": "\n".join([summary, *faults])}


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=PATHS, default=PATHS)
    parser.add_argument("--sizes", nargs="+", type=_positive, help="numbers of envs to time")
    parser.add_argument("--limit", type=_positive, default=180, help="seconds for each process")
    parser.add_argument("--minutes", type=_positive, default=10, help="for the whole command")
    parser.add_argument("--cpu", action="store_true", help="the same on the CPU, at small sizes")
    options = parser.parse_args()
    # Python's start and the report take some of the time.
    gpu, deadline = not options.cpu, time.monotonic() + 60 * options.minutes - _LEAST_SECONDS
    if gpu and not torch.cuda.is_available():
        print(
            f"torch {torch.__version__} finds no CUDA GPU, so nothing was run. "
            "`hone doctor` says why, and --cpu runs the same on the CPU."
        )
        report({"gpu": None, "failed": [], "not_installed": {}, "paths": {}})
        return 2

    paths: dict[str, Figures] = {}
    failed, lacking = [], {}
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that `run` ends its process.
    with TemporaryDirectory() as scratch:
        for path in dict.fromkeys(options.only):
            try:
                for part in parts(path, options.sizes, gpu, Path(scratch)):
                    paths.setdefault(path, {})[part.name] = figures = run_before(
                        deadline, part, options.limit
                    )
                    failed += [f"{path}: {part.name}"] * (figures["status"] == "failed")
                    summary = figures["summary"].replace("\n", "\n" + " " * 9)
                    print(f"{figures['status']:<9}{path:<11}{part.name:<13}{summary}", flush=True)
            except HoneError as error:
                lacking[path] = str(error)
                print(f"{'absent':<9}{path:<11}{error}", flush=True)
    name = torch.cuda.get_device_name() if gpu else None
    report({"gpu": name, "failed": failed, "not_installed": lacking, "paths": paths})
    return int(bool(failed))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
