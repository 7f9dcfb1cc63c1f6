# Shaping by a trained critic: reward.critic=RUN, or else one that this run trains.
_target_: vla.critics.dense.CriticReward
