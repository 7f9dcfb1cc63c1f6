"""LIBERO without Hone, driven as the usual evaluation scripts drive it. It runs in its own Python.

Arguments: the assets, a suite, a task, an official start, a seed, a .npy of actions, and the .npz
to write. That has a row for the moment after settling, and one for each action.
"""

import pickle
import sys
import zipfile

import libero.libero
import numpy as np
from libero.libero import get_libero_path
from libero.libero.envs import OffScreenRenderEnv
from robosuite.utils.transform_utils import quat2axisangle

assets, suite, task, number, seed, actions, out = sys.argv[1:]
libero.libero._assets_path_cache = assets
with zipfile.ZipFile(f"{get_libero_path('init_states')}/{suite}/{task}.pruned_init") as archive:
    starts = pickle.loads(archive.read("archive/data.pkl"))
env = OffScreenRenderEnv(
    bddl_file_name=f"{get_libero_path('bddl_files')}/{suite}/{task}.bddl",
    camera_heights=128,
    camera_widths=128,
)
env.seed(int(seed))
for earlier in range(int(number) + 1):
    env.reset()
    env.set_init_state(starts[earlier])

rows = []
for action in [[0, 0, 0, 0, 0, 0, -1]] * 10 + np.load(actions).tolist():
    seen, _, done, _ = env.step(action)
    turn = quat2axisangle(seen["robot0_eef_quat"])
    rows.append(
        {
            "state": np.concatenate([seen["robot0_eef_pos"], turn, seen["robot0_gripper_qpos"]]),
            "physics": env.get_sim_state()[1:],
            "image": seen["agentview_image"][::-1, ::-1],
            "wrist_image": seen["robot0_eye_in_hand_image"][::-1, ::-1],
            "done": done,
        }
    )
np.savez(out, **{key: [row[key] for row in rows[9:]] for key in rows[0]})
