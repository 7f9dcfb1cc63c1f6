"""Meta-World's experts in Meta-World alone, under its own interpreter. It imports nothing of Hone.

It reads a list of [task, seed] as JSON, and prints [success, steps, hand position] for each.
"""

import json
import sys
import warnings

import gymnasium
from metaworld.policies import ENV_POLICY_MAP


def episode(task: str, seed: int) -> tuple[bool, int, list[float]]:
    env = gymnasium.make("Meta-World/goal_observable", env_name=task, seed=seed)
    expert, (observation, _) = ENV_POLICY_MAP[task](), env.reset()
    steps, success, over = 0, False, False
    while not (success or over):
        observation, _, _, over, info = env.step(expert.get_action(observation))
        steps, success = steps + 1, bool(info["success"])
    return success, steps, observation[:3].tolist()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps([episode(task, seed) for task, seed in json.load(sys.stdin)]))
