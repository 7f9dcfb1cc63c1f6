# @package _global_
# One staged task, such as one from make-task: imitation, then PPO until it is solved.
# Give its file as tasks=.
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
algo: {iterations: 24, episodes: 128, lr: 5e-4, gamma: 0.97}
validation: {every: 6, solved: 0.92}
evaluation: {episodes: 200, videos: 2}
