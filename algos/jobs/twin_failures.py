"""Map where a policy fails in a twin, and keep those layouts for RL on the robot."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Annotated, Any

import cv2
import numpy as np
import torch

from algos.cluster.local import ClusterConfig
from algos.evaluation import describe, tally
from algos.reports.markup import write_page
from algos.rollout.actors import actor_for
from algos.rollout.episodes import roll_out
from algos.rollout.starts import Purpose, RoundRobin
from algos.runners.loading import load_policy
from algos.tracking import progress
from algos.tracking.folder import RunFolder
from algos.twin.targets import FILE, HardLayout, ObjectPose, write_targets
from sims.draws import Draws
from sims.tasks.relations import Related
from sims.twin.description import Twin
from sims.twin.env import TwinConfig
from sims.twin.optics import matrix, project
from vla.config import Fraction, Positive, Seed
from vla.files import write_json

_CELLS = 4, 6


@dataclass
class MapConfig:
    sim: TwinConfig
    checkpoint: str
    """The policy: a run folder or a checkpoint file."""
    out: str
    """A folder for starts.json, which a run takes as starts.targets, and for the map."""
    layouts: Annotated[int, Positive] = 400
    """Number of layouts to test, shared among the tasks. None is an evaluation start."""
    tries: Annotated[int, Positive] = 4
    """Episodes at each layout, each with new domain randomisation."""
    below: Annotated[float, Fraction] = 0.8
    """A layout is kept if its success rate is below this."""
    seed: Annotated[int, Seed] = 0
    """Seed of the layouts."""
    cluster: ClusterConfig = field(default_factory=ClusterConfig)


def map_failures(config: MapConfig) -> dict[str, Any]:
    threads, device = config.cluster.claim()
    with (
        RunFolder(config.out, "map-failures", config, ("cluster", "below")) as folder,
        config.sim.build(threads) as env,
    ):
        policy = load_policy(config.checkpoint, None, env.spec, device)
        if policy.spec.mismatches(env.spec):
            config.sim.require_settings(env.spec, policy.spec, "the policy")
        actor = actor_for(policy, env, explore=False)
        picker, count = RoundRobin(env.tasks, Purpose.MAPPING, config.seed), config.layouts
        tasks = {task.name: task for task in env.tasks if isinstance(task, Related)}
        starts = []
        for start in picker.pick(0, count):
            layout = tasks[start.task].layout(Draws([(start.seed,)]))[0].tolist()
            starts.append(replace(start, layout=tuple(map(tuple, layout))))
        wins = []
        with progress.bar("map", config.tries, 0) as advance:
            for turn in range(config.tries):
                again = [replace(own, seed=own.seed + turn * count) for own in starts]
                wins.append(roll_out(env, actor, again).outcome["success"].cpu())
                advance(turn + 1, "")
        rates, twin = torch.stack(wins).float().mean(0).tolist(), config.sim.described
        every = [
            HardLayout(tasks[own.task].instruction, rate, _places(twin, own.layout or ()))
            for own, rate in zip(starts, rates, strict=True)
        ]
        hard = sorted((own for own in every if own.success < config.below), key=lambda x: x.success)
        result = tally([own.task for own in starts] * config.tries, torch.cat(wins).tolist())
        maps = [
            _map(task, name, every, config.below)
            for task in tasks.values()
            for name in filter(None, (task.moved, task.other))
        ]
        facts = {"Success": f"{result['success']:.1%}", "Layouts kept": f"{len(hard)} of {count}"}
        report = write_page(folder.path, "failures.html", facts=facts, maps=maps)
        write_targets(folder.path, hard)
        summary = {**result, "layouts": count, "targets": len(hard)}
        write_json(folder.path / "summary.json", summary)
    progress.say(
        f"Success in {describe(result)}. {folder.path / FILE} has the {len(hard)} hardest layouts."
    )
    progress.say(f"Report: {report}")
    return summary


def _places(twin: Twin, layout: Sequence[Any]) -> dict[str, ObjectPose]:
    places = {}
    for (name, obj), pose in zip(twin.objects.items(), layout, strict=True):
        turns = np.linspace(0, 2 * np.pi, 16, endpoint=False)
        circle, square = np.c_[np.cos(turns), np.sin(turns)], [*product((-1, 1), repeat=2)]
        rim = circle if obj.outline == "round" else square
        corners = np.array([(*xy, z) for xy in rim for z in (-1, 1)]) * obj.size / 2
        points, outlines = corners @ matrix(0, pose[3:])[:3, :3].T + pose[:3], {}
        for camera, settings in twin.cameras.items():
            lens = settings.lens
            top, left, tall, wide = settings.crop or (0, 0, lens.height, lens.width)
            pixels = project(points, settings.pose, lens) + 0.5 - (left, top)
            spots = pixels / np.array([wide, tall])
            if settings.mount == "base" and np.isfinite(spots).all():
                hull = cv2.convexHull(spots.astype(np.float32)).reshape(-1, 2).tolist()
                outlines[camera] = [(round(x, 4), round(y, 4)) for x, y in hull]
        places[name] = ObjectPose(pose, outlines)
    return places


def _map(task: Related, name: str, every: Sequence[HardLayout], below: float) -> dict[str, Any]:
    """The success rate in each cell of the task's region, for failures.html. In mm."""
    tried = [own for own in every if own.instruction == task.instruction]
    low, high = 1e3 * np.array(task.region)
    spots = 1e3 * np.array([own.places[name].pose[:2] for own in tried]).reshape(-1, 2) - low
    rates, size = np.array([own.success for own in tried]), (high - low) / _CELLS
    cells = [
        (size * cell, rates[within].mean())
        for cell in product(*map(range, _CELLS))
        if (within := (spots // size == cell).all(1)).any()
    ]
    shapes = {"extent": high - low, "cell": size, "cells": cells, "kept": spots[rates < below]}
    return {"object": name, "instruction": task.instruction, **shapes}
