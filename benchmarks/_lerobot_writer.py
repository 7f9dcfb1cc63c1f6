"""LeRobot's side of export.py, under its own interpreter: JSON in, and the seconds out."""

# mypy: disable-error-code="import-not-found"

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from lerobot.configs.video import RGBEncoderConfig
from lerobot.datasets import LeRobotDataset


def write(
    files: list[str],
    count: int,
    out: str,
    fps: int,
    encoder: dict[str, Any],
    settings: dict[str, Any],
) -> float:
    """`count` episodes, by turns those of `files`, each of which has LeRobot's columns."""
    episodes = [dict(np.load(file)) for file in files]
    features = {
        key: {"dtype": "video", "shape": x.shape[1:], "names": ["height", "width", "channels"]}
        if x.ndim == 4
        else {"dtype": x.dtype.name, "shape": x.shape[1:], "names": None}
        for key, x in episodes[0].items()
    }
    began = time.perf_counter()
    dataset = LeRobotDataset.create(
        "local/benchmark",
        fps,
        features,
        Path(out),
        video_backend="pyav",
        rgb_encoder=RGBEncoderConfig(**encoder),
        encoder_drop_on_full=False,
        **settings,
    )
    for number in range(count):
        episode = episodes[number % len(episodes)]
        for step in range(len(episode["action"])):
            dataset.add_frame({key: x[step] for key, x in episode.items()} | {"task": "pick"})
        dataset.save_episode()
    dataset.finalize()
    return time.perf_counter() - began


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # LeRobot prints.
    for line in sys.stdin:
        print(write(**json.loads(line)), file=answers, flush=True)
