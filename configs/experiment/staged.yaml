# @package _global_
# One staged task by imitation alone, such as one from make-task. Give its file as tasks=.
defaults:
  - override /tasks: drawer_chain
policy:
  chunk: 2
  backbone: {offset_jitter: 0.002, state_jitter: 0.05}
  head: {loss: l1}  # Where the expert has two ways to go, their mean is neither.
grounding: {queries: 1, scenes: 8000}
imitation:
  demos_per_task: 200
  recoveries: 2000
  steps: 3000
  batch_size: 256
  lr: 0.002
  optimizer: soap
algo: {iterations: 0, gamma: 0.99}
evaluation: {episodes: 200, videos: 2}
