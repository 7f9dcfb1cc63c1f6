# @package _global_
# For train-critic: progress from time order, on the backbone of the policy that is rolled out.
labels: time
