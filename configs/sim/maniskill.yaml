# A task of ManiSkill 3: one batched scene on a GPU, or worker processes on the CPU.
_target_: sims.maniskill.env.ManiSkillConfig
