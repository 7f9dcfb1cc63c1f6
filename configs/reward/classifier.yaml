# A trained critic's word alone: it pays 1 when the task seems done, and ends the episode.
_target_: vla.critics.dense.CriticReward
outcome: critic
shaping: none
every: 1
