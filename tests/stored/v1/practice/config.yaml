out: run
seed: 0
src: null
checkpoint: null
sim:
  _target_: tests.toys.PointConfig
  num_envs: 32
  max_steps: 8
  radius: 0.25
  wage: 0.0
  terminate: false
  fault_every: null
policy:
  _target_: vla.modular.ModularConfig
  backbone:
    _target_: tests.toys.StateConfig
  head:
    _target_: vla.heads.gaussian.GaussianConfig
    hidden:
    - 4
    std: 0.15
    gripper_std: 0.4
    temperature: 1.0
  chunk: 2
grounding:
  steps: 2000
  batch_size: 48
  lr: 0.005
  scenes: 12000
  queries: 6
  optimizer: adam
imitation:
  steps: 100
  batch_size: 128
  lr: 0.001
  demos_per_task: 2
algo:
  _target_: algos.off_policy.config.OffPolicyConfig
  agent:
    _target_: vla.agents.residual.ResidualConfig
    hidden:
    - 4
    std: 0.1
    state: null
    scale: 1.0
    gripper_scale: 2.0
  episodes: 5
  minutes: null
  reset_seconds: 5.0
  warmup: 2
  offline_updates: 0
  updates: 1.0
  actor_every: 1
  batch_size: 32
  guided: 0.5
  keep_successes: false
  gamma: 0.95
  n_step: 2
  endless: false
  critics:
    members: 2
    judges: 1
    hidden:
    - 4
    lr: 0.003
    polyak: 0.05
    low: 0.0
    high: 1.0
  lr: 0.001
  average: 0.01
  entropy: null
  temperature: 0.01
  restraint: 0.0
  cloning: 0.3
  gripper_penalty: 0.02
  jitter: 0.05
  shift: 0.04
  revisit: 0.0
  lag: 1
  wait: true
  stall_seconds: 1800.0
  evaluate_every: 25
  record: true
  expectile: null
  sharpness: 30.0
  conservatism: 0.0
reward:
  _target_: vla.critics.reward.EnvReward
  scale: 1.0
evaluation:
  episodes: 8
  videos: 6
  shift_episodes: 0
cluster:
  threads: 1
  device: cpu
wandb:
  mode: disabled
  project: hone
  entity: null
save_seconds: 0.0
memory:
  cache_gb: 4.0
  micro_batch: null
starts:
  curriculum: false
  even: 0.25
  window: 50.0
  along_demonstrations: 0.0
operator:
  _target_: algos.operators.scripted.ScriptedConfig
  patience: 2
  headway: 0.25
  care: 0.1
  delay: 3
  hold: 8
  noise: 0.1
  fumble: 0.0
  budget: 2000
encoder: null
read:
  state: null
  action: null
  cameras: {}
  frames: true
  image_size: null
  reward: null
  success: null
  instruction: null
  fps: null
  skip_bad: false
  bag:
    joints: null
    gap_seconds: 1.0
    episodes: null
    episode_seconds: null
record: null
