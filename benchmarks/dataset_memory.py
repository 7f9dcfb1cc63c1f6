"""Ten times the data: does the peak memory of train-offline grow?

    python benchmarks/dataset_memory.py [SETTING ...]

The datasets are made up: 500 and 5,000 episodes of 300 frames at 480x640, with seven numbers in
an action and eight in a state. Their files are hard links to a few, so they take little disk.
Four gradient steps draw from enough episodes to overfill `memory.dataset_gb`, after which frames
go to disk. The peak is therefore that of a long run.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from _shared import report, train

from vla.data.episode import Episode, Source
from vla.data.selection import SPLITS
from vla.data.store import EpisodeStore
from vla.data.video import Encoding
from vla.files import write_json
from vla.spec import ActionSpec, Camera, Spec, StateField

SIZES, FRAMES, DISTINCT, HELD_OUT = (500, 5000), 300, 2, 2
_NAMES = ("dx", "dy", "dz", "drx", "dry", "drz", "gripper")
_ACTION = ActionSpec(
    _NAMES, ("1",) * 7, (-1.0,) * 7, (1.0,) * 7, "end_effector", True, "base", "high_opens"
)
_SPEC = Spec((Camera("front", 480, 640),), (StateField("readings", 8, "1"),), _ACTION, 30.0)
_SHORT = ("policy=plain", "read.image_size=64", "imitation.steps=4", "snapshots=0")


def made_up(number: int) -> Episode:
    random, frames = np.random.default_rng(number), np.zeros((FRAMES, 480, 640, 3), np.uint8)
    for step, frame in enumerate(frames):
        frame[100:200, step : step + 80] = 60 + 50 * number
    return Episode(
        "slide the block",
        random.uniform(-1, 1, (FRAMES, _SPEC.action_size)).astype(np.float32),
        random.standard_normal((FRAMES, _SPEC.state_size), np.float32),
        {"front": frames},
        np.arange(FRAMES),
        np.full(FRAMES, Source.EXPERT, np.uint8),
        success=True,
    )


def write(folder: Path, episodes: int) -> None:
    store = EpisodeStore.create(folder, _SPEC, Encoding())
    files = [store.put(number, made_up(number)) for number in range(DISTINCT)]
    for number in range(DISTINCT, episodes):
        os.link(files[number % DISTINCT], files[0].with_stem(f"{number:06}"))
    store.expect(episodes)
    write_json(folder / SPLITS, {"valid": [file.name for file in files[:HELD_OUT]]})


def measure(episodes: int, settings: list[str]) -> dict[str, float]:
    with TemporaryDirectory() as folder:
        write(src := Path(folder, "data"), episodes)
        summary = train([f"src={src}", *_SHORT, *settings], Path(folder, "run"), "train-offline")
    return {
        "peak_gb": summary["peak_gb"],
        "cpu_seconds": summary["cpu_seconds"],
    }


def main() -> None:
    if any(word.startswith("-") for word in sys.argv[1:]):
        sys.exit(__doc__)
    figures = {str(episodes): measure(episodes, sys.argv[1:]) for episodes in SIZES}
    small, large = (own["peak_gb"] for own in figures.values())
    report({**figures, "growth": large / small - 1})


if __name__ == "__main__":
    main()
