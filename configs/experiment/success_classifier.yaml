# @package _global_
# For train-critic: a success classifier alone, from two or three frames of each episode.
labels: verdicts
episodes: 400
fit: {steps: 600}
