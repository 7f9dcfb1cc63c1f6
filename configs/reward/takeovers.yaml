# RLIF: -1 for the policy's last action before each intervention, and no task reward.
_target_: vla.critics.takeovers.TakeoverReward
