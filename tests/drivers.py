"""A user's own driver: a point that must reach a goal. Only workers import this module."""

import ctypes
import os
import sys
import time
from pathlib import Path

import numpy as np

from sims.workers.driver import Description, Driver, Labels, Outcome, TaskDescription
from vla.errors import HoneError
from vla.spec import ActionSpec, Camera, Spec, StateField

SIZE = 16
ACTION = ActionSpec(
    ("dx", "dy"), ("m", "m"), (-0.2, -0.2), (0.2, 0.2), "end_effector", True, "world", "none"
)


class Bare(Driver):
    """`traps` is a folder. A file in it named for a method makes that method fail as it says."""

    def __init__(self, traps=None, **about):
        self.traps, self.about = traps, about
        self.spring("start")

    def spring(self, method):
        if self.traps is None or not (trap := Path(self.traps, method)).exists():
            return
        how, _, once = trap.read_text().partition(" ")
        if once:
            trap.unlink()
        print(f"about to {how} in {method}")
        if how == "raise":
            raise RuntimeError("the solver gave up")
        if how == "refuse":
            raise HoneError("That needs an asset.")
        if how == "segfault":
            ctypes.string_at(0)
        if how == "hang":
            Path(self.traps, "hanging").touch()
            ctypes.PyDLL(None).sleep(600)  # It keeps the GIL.
        if how == "dawdle":
            time.sleep(0.2)
        if how == "meet":
            Path(self.traps, f"here{os.getpid()}").touch()
            while len(list(Path(self.traps).glob("here*"))) < 2:
                time.sleep(0.01)
        if how == "wait":  # Until the test removes that file.
            Path(self.traps, "waiting").touch()
            while Path(self.traps, "waiting").exists():
                time.sleep(0.01)
        if how == "prompt":
            input("Download it? ")
        if how == "tell":
            raise HoneError(repr({"modules": sorted(sys.modules), "variables": dict(os.environ)}))

    def describe(self):
        spec = Spec((Camera("top", SIZE, SIZE),), (StateField("gap", 2, "m"),), ACTION, 10.0)
        tasks = (TaskDescription("near", "go near", 12), TaskDescription("far", "go far", 20, 3))
        return Description(spec, tasks, privileged_size=2, **self.about)

    def reset(self, start):
        self.spring("reset")
        seed = start.seed if start.official is None else start.official
        self.point = np.random.default_rng(seed).uniform(-0.9, -0.5, 2)
        self.goal = np.full(2, 0.0 if start.task == "near" else 0.7)
        if start.snapshot is not None:
            self.point = np.array(start.snapshot)

    def step(self, action):
        self.spring("step")
        self.point = (self.point + action).clip(-1, 1)
        there = np.abs(self.state()).max() < 0.05
        return Outcome(float(there), there)

    def state(self):
        return self.goal - self.point

    def privileged(self):
        return self.point

    def render(self):
        self.spring("render")
        return {"top": self.draw(SIZE)}

    def draw(self, size):
        frame = np.full((size, size, 3), 40, np.uint8)
        column, row = ((self.point + 1) / 2 * (size - 1)).round().astype(int)
        frame[-1 - row, column] = 255
        return frame


class Full(Bare):
    def expert(self):
        self.spring("expert")
        return self.state().clip(-0.2, 0.2)

    def snapshot(self):
        return self.point

    def scene(self, start):
        self.reset(start)
        offsets = np.tile([*self.state(), 0.0], (2, 1, 1))
        return Labels(offsets, {"top": np.tile(self.point * [1, -1], (2, 1, 1))})

    def view(self, size):
        return self.draw(size)
