"""Meta-World's MT1 envs and MuJoCo's renderer, under their own interpreter, with nothing of Hone.

Its arguments are the episodes for each task, the side of a frame, and the tasks. It prints a line
of JSON for each decision and for each ending, and reads the actions of a decision as a line.
"""

import base64
import json
import sys
import warnings

import gymnasium
import metaworld  # noqa: F401
import numpy as np

SIDE, IDLE_STEPS, STEPS = 480, 15, 160


def episode(env: gymnasium.Env[np.ndarray, np.ndarray], task: str, side: int) -> bool:
    observation, _ = env.reset()
    for _ in range(IDLE_STEPS):
        observation = env.step(np.zeros(4))[0]
    actions: list[list[float]] = []
    for _ in range(STEPS):
        if not actions:
            blocks = np.asarray(env.render())[::-1, ::-1].reshape(side, -1, side, SIDE // side, 3)
            frame = base64.b64encode(blocks.mean((1, 3)).round().astype(np.uint8).tobytes())
            seen = {"task": task, "frame": frame.decode(), "state": observation[:4].tolist()}
            print(json.dumps(seen), flush=True)
            actions = json.loads(input())
        observation, _, _, _, info = env.step(np.array(actions.pop(0)))
        if info["success"]:
            return True
    return False


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    episodes, side, *tasks = sys.argv[1:]
    for task in tasks:
        options = {"render_mode": "rgb_array", "camera_name": "corner2", "seed": 0}
        with gymnasium.make("Meta-World/MT1", env_name=task, **options) as env:  # type: ignore[arg-type]
            model = env.get_wrapper_attr("model")
            model.camera("corner2").pos, model.light_castshadow = (0.75, 0.075, 0.7), False
            for _ in range(int(episodes)):
                ending = {"task": task, "success": episode(env, task, int(side))}
                print(json.dumps(ending), flush=True)
