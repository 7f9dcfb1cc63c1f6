"""A twin of the sim-to-sim target: how accurate it is, and how many robot minutes it saves.

python benchmarks/twin.py --keep runs/twin
python benchmarks/twin.py --only build --seeds 0

Each seed has its own images, demonstrations, twin and runs, all made by the commands that a user
types. With --keep, what has been done is not done again.
"""

import argparse
import time
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
from _shared import hone, report, rl_rows

from sims.stand_in import capture, world
from sims.twin.description import read_twin
from sims.twin.optics import Floats, matrix
from vla.files import read_json, write_json

LEVEL, MOST_MINUTES = 0.9, 60
TWIN = "sim.twin=twin"
ROBOT = ("sim=stand_in", "operator=scripted", "operator.budget=100000", "evaluation.videos=0")
NO_TWIN = (
    "policy=plain",
    "policy.backbone.channels=16",
    "imitation.steps=1000",
    "imitation.batch_size=64",
    "algo=dagger",
    "encoder=trained",
    "encoder.channels=16",
    "algo.batch_size=64",
    "algo.episodes=1000",
    f"algo.minutes={MOST_MINUTES}",
    "algo.evaluate_every=60",
    "evaluation.episodes=50",
)
"""With no twin there are no labels to ground vision on, so it learns from the robot's pixels."""


class Seed:
    def __init__(self, seed: int, folder: Path, threads: int) -> None:
        self._number, self._folder = seed, folder
        self._seed, self._threads = f"seed={seed}", f"cluster.threads={threads}"
        folder.mkdir(parents=True, exist_ok=True)

    def build(self) -> dict[str, Any]:
        self._run("pictures", "stand-in", self._seed, "out=pictures")
        scene = ("src=pictures/phone", "scene=pictures/scene.yaml", "out=twin")
        built = self._run("build", "build-twin", *scene)
        self._collect_demonstrations()
        fresh = ("sim=stand_in", "episodes=12", "seed=1000", "out=fresh", self._threads)
        self._run("fresh", "collect", *fresh)
        gap = ("replay", TWIN, "src=fresh", self._threads)
        before = self._run("gap_before", *gap)
        fit = self._run("identify", "identify-twin", TWIN, "src=shown", self._threads)
        after = self._run("gap_after", *gap)
        return {
            "build_seconds": built["command_seconds"],
            **self._errors(built),
            "replay_mm": [before["tool_mm"], after["tool_mm"]],
            "replay_ratio": after["tool_mm"] / before["tool_mm"],
            "same_outcome": [before["same_outcome"], after["same_outcome"]],
            "parameters": fit["parameters"],
        }

    def with_twin(self) -> dict[str, Any]:
        self.build()
        usual = (TWIN, self._seed, self._threads)
        wide = self._run("widen", "widen", *usual, "src=shown", "out=wide")
        words = ("experiment=twin", "src=wide", "co_train.src=shown", "out=taught")
        trained = self._run("taught", "train-sim", *usual, *words)
        found = {
            "widened": wide["episodes"] / wide["tries"],
            "in_twin": trained["after"]["success"],
        }
        found |= {f"{key}_before": own for key, own in self._halves("taught").items()}
        for name, start in (
            ("", "taught"),
            ("imitator_", "taught/checkpoints/imitation.safetensors"),
        ):
            hard = ("map-failures", *usual, f"checkpoint={start}", f"out={name}hard")
            found[f"{name}targets"] = self._run(f"{name}hard", *hard)["targets"]
            for kind, more in (("targeted", [f"starts.targets={name}hard"]), ("even", [])):
                words = (
                    "experiment=twin_practice",
                    f"checkpoint={start}",
                    "seeding.twin=twin",
                    "evaluation.episodes=200",
                )
                found[name + kind] = self._train_on_robot(name + kind, *words, *more)
        return found | self._halves("targeted")

    def without_twin(self) -> dict[str, Any]:
        self._collect_demonstrations()
        return {"no_twin": self._train_on_robot("no_twin", *NO_TWIN)}

    def _collect_demonstrations(self) -> None:
        words = ("sim=stand_in", "sim.half=left", "episodes=12", "out=shown")
        self._run("shown", "collect", *words, self._seed, self._threads)

    def _train_on_robot(self, name: str, *words: str) -> dict[str, Any]:
        """Its minutes count the demonstrations too."""
        own = (*words, *ROBOT, "src=shown", self._seed, self._threads, f"out={name}")
        summary = self._run(name, "train-sim", *own)
        rows, first = rl_rows(self._folder / name), summary["demonstration_minutes"]
        curve = [(0.0, summary["before"]["success"])]
        curve += [(row["robot_minutes"], row["held_out"]) for row in rows if "held_out" in row]
        return {
            "before": summary["before"]["success"],
            "after": summary["after"]["success"],
            "minutes": first + summary["robot_minutes"],
            "minutes_to_90": next((first + at for at, own in curve if own >= LEVEL), None),
            "operator_steps": summary["operator_steps"],
            "curve": curve,
        }

    def _halves(self, run: str) -> dict[str, float]:
        words = (f"checkpoint={run}", "sim=stand_in", "episodes=200", self._seed, self._threads)
        return {
            f"success_{key}": self._run(f"{run}_{key}", "evaluate", *words, f"sim.half={half}")[
                "success"
            ]
            for key, half in (("inside", "left"), ("outside", "right"))
        }

    def _errors(self, built: dict[str, Any]) -> dict[str, float]:
        """The largest of each kind, against the sim-to-sim target's ground truth."""
        twin, board = read_twin(self._folder / "twin"), matrix(**built["board_in_base"])
        pairs = [(world.CAMERAS[name], eye.pose) for name, eye in twin.cameras.items()]
        truths = capture.Capture(self._number).walk
        for name, own in built["pictures"].items():
            seen = np.eye(4)
            seen[:3, :3], seen[:3, 3] = cv2.Rodrigues(np.array(own["rvec"]))[0], own["tvec"]
            pairs.append((truths[name], board @ np.linalg.inv(seen)))
        gaps: list[Floats] = [np.linalg.inv(truth) @ found for truth, found in pairs]
        objects = [(prop, twin.objects[prop.name]) for prop in world.PROPS]
        sizes = [own.size - 2 * np.array([prop.size[0], *prop.size[-2:]]) for prop, own in objects]
        places = [np.subtract(own.position, capture.PLACES[prop.name][:2]) for prop, own in objects]
        return {
            "camera_mm": 1e3 * max(float(np.linalg.norm(gap[:3, 3])) for gap in gaps),
            "camera_degrees": max(
                np.degrees(np.linalg.norm(cv2.Rodrigues(gap[:3, :3])[0])) for gap in gaps
            ),
            "size_mm": 1e3 * float(np.abs(sizes).max()),
            "place_mm": 1e3 * float(np.linalg.norm(places, axis=1).max()),
        }

    def _run(self, name: str, command: str, *words: str) -> dict[str, Any]:
        if not (file := self._folder / "results" / f"{name}.json").exists():
            began = time.monotonic()
            summary = hone(command, *words, cwd=self._folder)
            write_json(file, summary | {"command_seconds": time.monotonic() - began})
        return dict(read_json(file))


def means(runs: list[dict[str, Any]]) -> dict[str, Any]:
    found = {
        k: fmean(run[k] for run in runs) for k, own in runs[0].items() if isinstance(own, float)
    }
    if "targeted" not in runs[0] or "no_twin" not in runs[0]:
        return found
    ours, theirs = ([run[side] for run in runs] for side in ("targeted", "no_twin"))
    if None in (reached := [own["minutes_to_90"] for own in ours]):
        return found | {"minutes_ratio": None}
    spent = [own["minutes_to_90"] or own["minutes"] for own in theirs]
    bound = any(own["minutes_to_90"] is None for own in theirs)
    return found | {"minutes_ratio": sum(reached) / sum(spent), "is_upper_bound": bound}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--only", choices=["build", "with_twin", "without_twin"])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--keep", metavar="FOLDER", help="keep the runs, in FOLDER/seedN")
    options, runs = parser.parse_args(), []
    with TemporaryDirectory() as scratch:
        for number in options.seeds:
            seed = Seed(number, Path(options.keep or scratch) / f"seed{number}", options.threads)
            runs.append(figures := {"seed": number})
            for part in [options.only] if options.only else ["build", "with_twin", "without_twin"]:
                figures |= getattr(seed, part)()
    report({**means(runs), "runs": runs})


if __name__ == "__main__":
    main()
