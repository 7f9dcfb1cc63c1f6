# Shaping by the progress of Robometer, a released reward model.
_target_: vla.critics.dense.CriticReward
critic:
  _target_: vla.critics.robometer.Robometer
