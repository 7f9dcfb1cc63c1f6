"""ManiSkill 3: one batched scene on a GPU, or a scene for each env in worker processes."""
