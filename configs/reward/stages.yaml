# Shaping by a progress critic that knows stages, and learns from the run's own episodes.
_target_: vla.critics.stages.StageReward
