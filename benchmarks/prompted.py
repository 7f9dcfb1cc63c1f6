"""The prompted reward critics on a video of a task that gets done, forwards and reversed.

Each has its default prompt, and a model of its own, so that none gains from another's cache. The
seconds are of both directions, without loading the model.

    python benchmarks/prompted.py VIDEO "clean the table" [--frames N] [--model NAME] [--url URL]
"""

import argparse
import json
import math
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from _shared import report

from vla.critics.critic import Clip, CriticConfig
from vla.critics.metrics import voc
from vla.critics.prompted.done import Prompted
from vla.critics.prompted.pairs import Pairs
from vla.critics.prompted.preferences import Preferences
from vla.critics.prompted.siglip import Siglip
from vla.data.footage import open_footage
from vla.errors import HoneError

ASKING = {"prompted": Prompted, "pairs": Pairs, "preferences": Preferences}
CRITICS = [*ASKING, "siglip"]
SIDE = 512


def read(video: Path, instruction: str, count: int) -> tuple[Clip, list[int]]:
    """Evenly spaced frames from the first to the last, and their numbers."""
    if count < 2:
        raise HoneError("An order needs two frames. Raise --frames.")
    if not (footage := open_footage(video, fps=10)):
        raise HoneError(f"{video} has no video and no frames. Give one of those.")
    numbers = np.unique(np.linspace(0, len(footage.times) - 1, count).round().astype(np.int64))
    moments = list(footage.at(footage.times[numbers], SIDE))
    frames = {name: np.stack([own[name] for own in moments]) for name in footage.cameras}
    return Clip(instruction, frames), numbers.tolist()


def measure(config: CriticConfig, clip: Clip) -> dict[str, Any]:
    critic = config.build()
    began, busy = time.perf_counter(), time.process_time()
    forwards, backwards = critic([clip, clip[::-1]])
    seconds, busy = time.perf_counter() - began, time.process_time() - busy
    known = forwards.progress[forwards.readable]
    return {
        "voc": _figure(voc(forwards.progress)),
        "vroc": _figure(voc(-backwards.progress)),
        "final_progress": _figure(known[-1] if len(known) else math.nan),
        "unreadable": int((~forwards.readable).sum()),
        "unreadable_backwards": int((~backwards.readable).sum()),
        "seconds": round(seconds, 1),
        "cpu_seconds": round(busy, 1),
        "progress": [_figure(value) for value in forwards.progress],
        "progress_backwards": [_figure(value) for value in backwards.progress],
    }


def _figure(value: float) -> float | None:
    return None if math.isnan(value) else round(float(value), 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("video", type=Path, help="or a folder of frames")
    parser.add_argument("instruction")
    parser.add_argument("--frames", type=int, default=12, help="how many frames are scored")
    parser.add_argument("--critics", nargs="+", choices=CRITICS, default=CRITICS)
    parser.add_argument("--model", help="the vision-language model; by default SmolVLM-256M")
    parser.add_argument("--url", help="a server that has it")
    parser.add_argument("--image-size", type=int, help="at which it sees the frames")
    parser.add_argument("--siglip", default=Siglip.model, help="a SigLIP or a CLIP")
    given = parser.parse_args()
    clip, numbers = read(given.video, given.instruction, given.frames)
    figures = {}
    for name in given.critics:
        config = (
            ASKING[name](given.model, given.url, image_size=given.image_size)
            if name in ASKING
            else Siglip(given.siglip)
        )
        figures[name] = measure(config, clip)
        print(f"{name}: {json.dumps(figures[name])}", flush=True)
    report(figures | {"frames": numbers, "threads": torch.get_num_threads()})


if __name__ == "__main__":
    try:
        main()
    except HoneError as error:
        sys.exit(str(error))
