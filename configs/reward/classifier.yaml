# A success classifier alone: the reward is 1 when it predicts success, which ends the episode.
_target_: vla.critics.dense.CriticReward
outcome: critic
shaping: none
every: 1
