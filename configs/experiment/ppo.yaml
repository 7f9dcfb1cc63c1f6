# @package _global_
# The default job: BC and then PPO, as with no experiment.
defaults:
  - override /algo: ppo
