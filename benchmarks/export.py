"""Hone's LeRobot writer against LeRobot's own, with the same encoder settings; and its memory.

Both write the same columns and frames, from memory. Imports are not timed. LeRobot's settings are
the fastest of several, in a trial on half of the episodes. `speedup` is of the medians of three
runs by turns, on the kind of episode that gives the least.

    python benchmarks/export.py [--scale X] [--codec h264|av1] [--python LEROBOT_PYTHON]
"""

import argparse
import importlib
import json
import multiprocessing
import os
import re
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import IO, Any

import cv2
import numpy as np
from _shared import ROOT, report

from vla.data.columns import step_outcomes
from vla.data.episode import Episode
from vla.data.formats.lerobot import names
from vla.data.formats.lerobot.writer import write
from vla.data.formats.opening import open_dataset
from vla.data.formats.writing import ExportOptions
from vla.data.video import Encoding
from vla.spec import ActionSpec, Camera, Spec, StateField

# Frames' height and width, steps an episode, frames a second, and episodes. Each has two cameras.
KINDS = {
    "small": (64, 64, 48, 10, 30),
    "medium": (224, 224, 150, 30, 4),
    "large": (480, 640, 60, 30, 2),
}
STREAM = {"streaming_encoding": True}
# A video file for each episode spares LeRobot from copying the file so far to add to it.
APART = STREAM | {"video_files_size_in_mb": 1e-6}
SETTINGS: dict[str, tuple[dict[str, Any], dict[str, str]]] = {
    "png": ({"image_writer_threads": 8}, {}),
    "streaming": (STREAM, {}),
    "streaming, files apart": (APART, {}),
    "streaming, files apart, one thread": (APART | {"encoder_threads": 1}, {}),
    "streaming, files apart, frame threads": (APART, {"thread_type": "frame"}),
}


def spec_of(kind: str) -> Spec:
    height, width, _, fps, _ = KINDS[kind]
    action = ActionSpec(
        tuple("abcdef"), ("rad",) * 6, (-1,) * 6, (1,) * 6, "joint", False, "base", "none"
    )
    cameras = Camera("front", height, width), Camera("wrist", height, width)
    return Spec(cameras, (StateField("joints", 6, "rad"),), action, fps)


def made_up(kind: str, seed: int) -> Episode:
    """Each camera pans over a texture with detail at every scale, and a disc crosses it."""
    random, (height, width, steps, _, _) = np.random.default_rng(seed), KINDS[kind]
    frames = {}
    for camera in spec_of(kind).cameras:
        size = width + steps, height
        layers = (
            cv2.resize(random.standard_normal((cells, cells, 3)), size) * 70 / cells**0.5
            for cells in (4, 16, 64, 256)
        )
        scene = (128 + np.sum([*layers], 0)).clip(0, 255).astype(np.uint8)
        frames[camera.name] = np.stack([scene[:, t : t + width] for t in range(steps + 1)])
        for t, frame in enumerate(frames[camera.name]):
            cv2.circle(frame, (t * width // steps, height // 2), height // 8, (200, 40, 40), -1)
    return Episode(
        "pick",
        random.uniform(-1, 1, (steps, 6)).astype(np.float32),
        random.standard_normal((steps + 1, 6), np.float32),
        frames,
        np.arange(steps + 1),
        np.zeros(steps, np.uint8),
        random.random(steps, np.float32),
        "terminated",
        True,
    )


def save_columns(episode: Episode, file: Path) -> str:
    parts = step_outcomes(episode, 0.99)
    parts["done"] = parts["terminated"] | parts["truncated"]
    columns: dict[str, Any] = {names.ACTION: episode.actions, names.STATE: episode.states[:-1]}
    columns |= {name: parts[part][:, None] for part, name in names.OUTCOME.items()}
    columns |= {names.IMAGES + name: frames[:-1] for name, frames in episode.frames.items()}
    np.savez(file, **columns)
    return str(file)


def ours(episodes: Sequence[Episode], count: int, out: Path, plan: ExportOptions) -> float:
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    began = time.perf_counter()
    write((("train", episodes[n % len(episodes)]) for n in range(count)), out, plan)
    return time.perf_counter() - began


def quality(folder: Path, episode: Episode) -> dict[str, float]:
    """The first episode's fidelity, and the size of all the videos."""
    with open_dataset(folder) as dataset:
        found = dataset.read(0).frames["front"][: len(episode)]
    psnr = cv2.PSNR(found.reshape(-1, 3), episode.frames["front"][:-1].reshape(-1, 3))
    size = sum(file.stat().st_size for file in folder.rglob("*.mp4"))
    return {"psnr_db": round(psnr, 2), "video_mb": round(size / 1e6, 3)}


def race(
    kind: str, count: int, encoding: Encoding, folder: Path, asks: IO[str], answers: IO[str]
) -> dict[str, Any]:
    episodes, plan = (
        [made_up(kind, seed) for seed in range(2)],
        ExportOptions(spec_of(kind), "", video=encoding),
    )
    files = [save_columns(episode, folder / f"{n}.npz") for n, episode in enumerate(episodes)]
    options, mine, other = encoding.options(), folder / "hone", folder / "lerobot"
    encoder: dict[str, Any] = {key: options.pop(key) for key in ("g", "crf", "preset")}
    encoder = {key: int(x) if x.isdecimal() else x for key, x in encoder.items()}

    def theirs(name: str, count: int) -> float:
        shutil.rmtree(other, ignore_errors=True)
        settings, more = SETTINGS[name]
        ask = {"files": files, "count": count, "out": str(other), "fps": plan.spec.control_hz}
        codec = encoder | {"vcodec": encoding.codec, "extra_options": options | more}
        print(json.dumps(ask | {"encoder": codec, "settings": settings}), file=asks, flush=True)
        if not (answer := answers.readline()):
            sys.exit(f"LeRobot has ended:\n{(folder / 'log').read_text()[-3000:]}")
        return float(answer)

    ours(episodes, 1, mine, plan)
    theirs("streaming", 1)
    trial = {name: round(theirs(name, max(count // 2, 1)), 3) for name in SETTINGS}
    best = min(trial, key=trial.__getitem__)
    runs = [(ours(episodes, count, mine, plan), theirs(best, count)) for _ in range(3)]
    hone, lerobot = zip(*runs, strict=True)
    return {
        "speedup": median(lerobot) / median(hone),
        "episodes": count,
        "hone": {"seconds": hone, **quality(mine, episodes[0])},
        "lerobot": {"seconds": lerobot, **quality(other, episodes[0]), "settings": best},
        "trial_seconds": trial,
    }


def peak_mb(count: int, encoding: Encoding, folder: Path) -> float:
    """Of this whole process, which is new, once it has written `count` small episodes."""
    episodes = [made_up("small", seed) for seed in range(2)]
    ours(episodes, count, folder / "hone", ExportOptions(spec_of("small"), "", video=encoding))
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # On Linux, getrusage counts the parent's peak too.
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1, help="times the usual episodes")
    parser.add_argument("--codec", choices=("h264", "av1"), default="h264")
    parser.add_argument("--kinds", nargs="+", choices=[*KINDS], default=[*KINDS])
    parser.add_argument("--python", help="one that has lerobot[dataset]; by default, the tests'")
    arguments = parser.parse_args()
    python = arguments.python or importlib.import_module("tests.peers").lerobot_python()
    encoding, kinds = Encoding(arguments.codec), {}
    with (
        TemporaryDirectory() as name,
        ((folder := Path(name)) / "log").open("w") as log,
        subprocess.Popen(
            [python, "-I", ROOT / "benchmarks" / "_lerobot_writer.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env=os.environ | {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": name, "SVT_LOG": "0"},
        ) as peer,
    ):
        assert peer.stdin
        assert peer.stdout
        for kind in arguments.kinds:
            count = max(round(KINDS[kind][-1] * arguments.scale), 1)
            kinds[kind] = race(kind, count, encoding, folder, peer.stdin, peer.stdout)
            print(f"{kind}: {kinds[kind]['speedup']:.2f} times as fast", flush=True)
        few, peaks = max(round(100 * arguments.scale), 1), {}
        for count in (few, 10 * few):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                peaks[count] = pool.apply(peak_mb, (count, encoding, folder))
    speedup, growth = min(k["speedup"] for k in kinds.values()), peaks[10 * few] / peaks[few]
    figures = {"speedup": speedup, "memory_ratio": growth, "peak_mb": peaks}
    report(figures | {"codec": encoding.codec, "encoder": encoding.options(), **kinds})


if __name__ == "__main__":
    main()
