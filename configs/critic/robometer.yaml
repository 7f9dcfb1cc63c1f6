# Robometer, a released reward model: progress, and the probability of success.
_target_: vla.critics.robometer.Robometer
