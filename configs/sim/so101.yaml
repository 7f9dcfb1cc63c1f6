# The tabletop suite with an SO-101. sim.arm.file=PATH swaps in its published MJCF or URDF.
_target_: sims.mujoco.env.MujocoConfig
arm:
  file: so101.xml
  fingers: [gripper]
  # The STS3215 servo's stall torque (30 kg cm), and the speed at which its damping uses that up.
  torque: [2.94]
  max_speed: [4.9]
  # These two would be derived. Of two homes, this one has the real camera mount facing outwards.
  home: [-0.16, -0.36, 0.36, 1.5708, -1.6821]
  patch: [[0.13, -0.18], [0.28, 0.18]]
