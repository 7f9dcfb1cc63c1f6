"""A user's own ManiSkill tasks. Only `sim.imports` imports this."""

import torch
from mani_skill.envs.tasks.tabletop.push_cube import PushCubeEnv
from mani_skill.utils.registration import register_env
from mani_skill.utils.structs import Pose


@register_env("StayLow-v0", max_episode_steps=6)
class StayLow(PushCubeEnv):
    """It fails above `ceiling`, cannot succeed, and has words of its own for each episode."""

    def __init__(self, *args, ceiling=0.25, **kwargs):
        self.ceiling = ceiling
        super().__init__(*args, **kwargs)

    def evaluate(self):
        return {"fail": self.agent.tcp.pose.p[:, 2] > self.ceiling}

    def compute_dense_reward(self, obs, action, info):
        height = self.agent.tcp.pose.p[:, 2]
        return torch.where(height < 0.12, torch.nan, -height)

    def get_language_instruction(self):
        return [f"stay {'left' if y > 0 else 'right'}" for y in self.obj.pose.p[:, 1]]


@register_env("Unpaid-v0", max_episode_steps=6)
class Unpaid(StayLow):
    SUPPORTED_REWARD_MODES = ("none",)


@register_env("Jolted-v0", max_episode_steps=6)
class Jolted(PushCubeEnv):
    def _initialize_episode(self, env_idx, options):
        super()._initialize_episode(env_idx, options)
        self.obj.set_pose(Pose.create_from_pq(torch.empty(len(env_idx), 3).uniform_()))


@register_env("WipeTableTop-v2")
class Endless(PushCubeEnv):
    pass
