# @package _global_
# HIL-SERL on the peg, from 20 demonstrations. The agent uses only the base policy's vision.
defaults:
  - override /tasks: peg
  - override /algo: rlpd
  - override /operator: scripted
sim: {image_size: 96, num_envs: 100}
policy:
  backbone: {turns: true, offset_jitter: 0.0005, state_jitter: 0.05, head_state: [gripper_width]}
grounding: {steps: 5000, scenes: 32000, queries: 1}
imitation: {demos_per_task: 20}
algo:
  # A random move knocks the peg over, so this agent explores little and relies on its operator.
  agent: {state: [], std: 0.02, discrete_gripper: false}
  target_entropy: null
  bc_coef: 3
  demo_ratio: 0.75
  jitter: 0.17
  episodes: 1000
  minutes: 30
  offline_updates: 2000
  utd_ratio: 2
  actor_every: 1
  gamma: 0.97
  lr: 1e-3
  actor_ema: 0.002
  critics: {count: 2}
  evaluate_every: 50
operator: {patience: 1, delay: 2, headway: 0.5, care: 0.02, budget: 9000}
evaluation: {episodes: 200}
