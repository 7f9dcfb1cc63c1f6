# Shaping by a trained reward critic: reward.critic=RUN, or else one that this run trains.
_target_: vla.critics.dense.CriticReward
