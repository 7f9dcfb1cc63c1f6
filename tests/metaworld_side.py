"""Meta-World's episodes with our shortcuts and without, under its interpreter. Takes task names."""

import sys
import warnings

import numpy as np
from metaworld.env_dict import ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE as UNMODIFIED
from metaworld.policies import ENV_POLICY_MAP

IDLE = 15


def play(env, task, observation):
    expert, rows = ENV_POLICY_MAP[task](), [[*observation, 0]]
    while len(rows) <= 160 and not rows[-1][-1]:
        observation, _, _, _, info = env.step(expert.get_action(observation.copy()))
        rows.append([*observation, info["success"]])
    return np.array(rows)


def unmodified(task):
    env = UNMODIFIED[f"{task}-goal-observable"](seed=3)
    env.reset()
    return play(env, task, [env.step(np.zeros(4, np.float32))[0] for _ in range(IDLE)][-1])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    expected = {task: unmodified(task) for task in sys.argv[1:]}
    from sims.gyms.sawyer import SeededMetaWorld  # Only now, since it changes Meta-World's modules.

    for task, rows in expected.items():
        env, neighbour = (SeededMetaWorld(task, dense=False, idle_steps=IDLE) for _ in range(2))
        env.reset(seed=1)
        first = env.reset(seed=3)[0]
        neighbour.reset(seed=2)  # It shares the model, and moves things in it.
        np.testing.assert_allclose(play(env, task, first), rows, atol=1e-9, rtol=0, err_msg=task)
    print(sum(rows[-1, -1] for rows in expected.values()))
