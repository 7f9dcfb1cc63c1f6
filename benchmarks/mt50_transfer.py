"""A checkpoint of experiment=mt50 in Meta-World's own envs, on frames from MuJoCo's renderer.

python benchmarks/mt50_transfer.py runs/mt50-seed0 [--episodes 4]

Frames are drawn at 480 pixels with shadows off, and averaged down to the policy's size. It needs
`hone setup-sim metaworld`.
"""

import argparse
import base64
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import fmean

import numpy as np
import torch
from _shared import ROOT, report

import vla
from algos.cluster.local import usable_cores
from algos.evaluation import tally
from sims import interpreters
from sims.gyms.metaworld import GROUPS, INSTRUCTIONS
from sims.mujoco import gl
from vla.policy import Policy


def roll_out(policy: Policy, episodes: int, tasks: list[str]) -> list[tuple[str, bool]]:
    (camera,), endings = policy.spec.cameras, []
    script = [interpreters.python("metaworld"), "-I", ROOT / "benchmarks" / "_metaworld_own.py"]
    with subprocess.Popen(
        [*map(str, script), str(episodes), str(camera.height), *tasks],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"MUJOCO_GL": gl.backend(), "LP_NUM_THREADS": "0"},
    ) as child:
        for seen in map(json.loads, child.stdout or ()):
            if "success" in seen:
                endings.append((seen["task"], seen["success"]))
                continue
            frame = np.frombuffer(base64.b64decode(seen["frame"]), np.uint8)
            images = {camera.name: frame.reshape(camera.height, camera.width, 3)}
            actions = policy.act(images, seen["state"], INSTRUCTIONS[seen["task"]])
            print(json.dumps(actions.tolist()), file=child.stdin, flush=True)
    if child.returncode:
        raise SystemExit(child.returncode)
    return endings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("--episodes", type=int, default=4, help="for each task")
    parser.add_argument("--threads", type=int, default=usable_cores())
    options = parser.parse_args()
    torch.set_num_threads(1)

    policy, count = vla.load(options.checkpoint), options.threads
    policy.read_ahead(list(INSTRUCTIONS.values()))
    with ThreadPoolExecutor(count) as pool:
        shares = [list(INSTRUCTIONS)[first::count] for first in range(count)]
        parts = pool.map(partial(roll_out, policy, options.episodes), shares)
        endings = [ending for part in parts for ending in part]
    groups = {
        group: fmean(success for task, success in endings if GROUPS[task] == group)
        for group in dict.fromkeys(GROUPS.values())
    }
    result = tally([task for task, _ in endings], [success for _, success in endings])
    report({**result, "groups": groups, "group_mean": fmean(groups.values())})


if __name__ == "__main__":
    main()
