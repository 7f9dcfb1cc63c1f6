# The probability that a vision-language model gives to the task being done.
_target_: vla.critics.dense.CriticReward
critic:
  _target_: vla.critics.prompted.done.Prompted
