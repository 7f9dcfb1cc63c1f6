# -1 for the policy's last action before each takeover, and nothing for the task.
_target_: vla.critics.takeovers.TakeoverReward
