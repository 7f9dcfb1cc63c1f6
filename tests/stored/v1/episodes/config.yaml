out: episodes
episodes: 1
checkpoint: null
explore: false
seed: 0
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
  num_envs: 1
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
cluster:
  threads: null
  device: auto
