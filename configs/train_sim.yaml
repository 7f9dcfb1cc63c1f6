defaults:
  - _self_
  - sim: mujoco
  - policy: compact
  - algo: ppo
  - reward: env
  - cluster: local
  - experiment: null

seed: 0
