# @package _global_
# For train-critic: progress from time order, on the backbone of the policy that plays for it.
labels: time
