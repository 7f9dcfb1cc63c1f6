# @package _global_
# In a twin: vision pretraining, BC, and then PPO. Give the twin's folder as sim.twin.
defaults:
  - override /sim: twin
grounding: {steps: 2000, queries: 2}
imitation: {steps: 4000, demos_per_task: 50}
algo: {iterations: 40, optimizer: adam}
evaluation: {episodes: 200}
