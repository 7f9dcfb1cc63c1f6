# @package _global_
# For one staged task, such as one from make-task. Give its file as tasks=.
defaults:
  - override /tasks: drawer_chain
grounding: {queries: 1, scenes: 8000}
imitation: {demos_per_task: 200, steps: 3000, optimizer: soap}
algo: {iterations: 15}
evaluation: {episodes: 200}
