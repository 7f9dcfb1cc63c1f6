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
  _target_: policy/modular
  backbone:
    _target_: tests.toys.StateConfig
  head:
    _target_: head/gaussian
    hidden:
    - 4
    std: 0.15
    gripper_std: 0.4
    temperature: 1.0
  chunk: 2
  extra_outputs: 0
  relative_to: null
grounding:
  steps: 2000
  batch_size: 48
  lr: 0.005
  scenes: 12000
  queries: 6
  substitution: 0.0
  optimizer: adam
imitation:
  steps: 100
  batch_size: 128
  lr: 0.001
  demos_per_task: 2
  stride: 1
  optimizer: adam
self_imitation: 0.5
algo:
  _target_: algo/on_policy
  advantage: gae
  iterations: 3
  episodes: 16
  group_size: 1
  filter_groups: false
  max_refills: 0
  epochs: 6
  minibatches: 4
  lr: 0.0008
  final_lr: 0.2
  final_std: 1.0
  min_rewarded: 0.0
  max_grad_norm: 1.0
  gamma: 0.98
  gae_lambda: 0.8
  bootstrap: timeout
  ratio: action
  clip_low: 0.2
  clip_high: 0.28
  dual_clip: 3.0
  length_norm: false
  entropy: 0.0
  critic:
    privileged: true
    hidden:
    - 4
    lr: 0.001
    warmup: 1
    clip: null
  kl:
    target: 0.08
    undo: 0.5
    penalty: 0.0
    only_failures: false
  max_importance: 2.0
  optimizer: adam
  estimator:
    share: 0.65
    batch_size: 64
    lr: 0.0006
  advantage_estimator: null
  loss: null
reward:
  _target_: reward/env
  scale: 1.0
evaluation:
  episodes: 8
  videos: 6
  shift_episodes: 0
validation:
  episodes: 0
  every: null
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
  dataset_gb: 1.0
  micro_batch: null
starts:
  curriculum: false
  even: 0.25
  window: 50.0
  along_demonstrations: 0.0
  targets: null
  targeted: 0.5
operator: null
encoder: null
read:
  state: null
  action: null
  state_names: null
  action_names: null
  degrees: []
  lerobot_units: null
  same_units: false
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
critic_training:
  labels: time
  episodes: 600
  backbone: null
  grounding:
    steps: null
    batch_size: null
    lr: null
    scenes: 12000
    queries: 6
    substitution: 0.0
    optimizer: null
  width: 128
  reference_frames: 8
  fit:
    steps: 1500
    batch_size: 128
    lr: 0.002
  seconds: 0.2
  still: 0.01
  wrong: 0.2
  failures: true
  unlabelled: demonstrations
  valid: 0.15
  false_alarms: 0.05
  teacher: null
  pairs: 1000
co_train: null
seeding: null
