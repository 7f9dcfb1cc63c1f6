# @package sim
# Stack a cube on another.
tasks:
  - {_target_: sims.tasks.cubes.Stack}
