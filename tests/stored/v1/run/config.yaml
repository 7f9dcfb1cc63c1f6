out: run
seed: 0
src: null
checkpoint: null
sim:
  _target_: sims.mujoco.env.MujocoConfig
  tasks:
  - _target_: sims.tasks.pick_place.PickPlace
    cube: red
    plate: yellow
    axes:
    - x
    - y
    - z
    max_steps: 48
  - _target_: sims.tasks.pick_place.PickPlace
    cube: red
    plate: white
    axes:
    - x
    - y
    - z
    max_steps: 48
  - _target_: sims.tasks.pick_place.PickPlace
    cube: green
    plate: yellow
    axes:
    - x
    - y
    - z
    max_steps: 48
  - _target_: sims.tasks.pick_place.PickPlace
    cube: green
    plate: white
    axes:
    - x
    - y
    - z
    max_steps: 48
  - _target_: sims.tasks.pick_place.PickPlace
    cube: blue
    plate: yellow
    axes:
    - x
    - y
    - z
    max_steps: 48
  - _target_: sims.tasks.pick_place.PickPlace
    cube: blue
    plate: white
    axes:
    - x
    - y
    - z
    max_steps: 48
  arm:
    mjcf: panda.xml
    joints:
    - joint1
    - joint2
    - joint3
    - joint4
    - joint5
    - joint6
    - joint7
    fingers:
    - left_finger
    - right_finger
    hand: hand
    tool: tool
    home:
    - 0.0
    - -0.1209
    - 0.0
    - -2.4932
    - 0.0
    - 2.3723
    - 0.7854
    max_speed:
    - 2.175
    - 2.175
    - 2.175
    - 2.175
    - 2.61
    - 2.61
    - 2.61
    reach_low:
    - 0.28
    - -0.32
    - 0.012
    reach_high:
    - 0.72
    - 0.32
    - 0.32
  num_envs: 6
  cameras:
  - front
  - wrist
  image_size: 16
  state:
  - tool_position
  - tool_quaternion
  - gripper_width
  control_hz: 10.0
  substeps: 10
  max_move: 0.04
  max_turn: 0.2
policy:
  _target_: vla.modular.ModularConfig
  backbone:
    _target_: vla.backbones.compact.CompactConfig
    text_model: sentence-transformers/all-MiniLM-L6-v2
    things: 2
    channels: 4
    head_state: null
    offset_jitter: 0.008
    state_jitter: 0.3
  head:
    _target_: vla.heads.gaussian.GaussianConfig
    hidden:
    - 8
    std: 0.15
    gripper_std: 0.4
  chunk: 4
grounding:
  steps: 100
  batch_size: 8
  lr: 0.005
  scenes: 48
  queries: 6
imitation:
  steps: 100
  batch_size: 128
  lr: 0.001
  demos_per_task: 2
algo:
  advantage: gae
  iterations: 3
  episodes: 6
  group_size: 1
  filter_groups: false
  max_refills: 0
  epochs: 6
  minibatches: 4
  lr: 0.0008
  final_lr: 0.2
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
    - 8
    lr: 0.001
    warmup: 1
    clip: null
  kl:
    target: 0.08
    undo: 0.5
    penalty: 0.0
reward:
  _target_: vla.critics.reward.EnvReward
  scale: 1.0
evaluation:
  episodes: 6
  videos: 0
cluster:
  threads: 1
  device: cpu
wandb:
  mode: disabled
  project: hone
  entity: null
save_seconds: 10.0
