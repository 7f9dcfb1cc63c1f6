# The simulator's own reward.
_target_: vla.critics.reward.EnvReward
