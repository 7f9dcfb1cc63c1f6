# @package sim
# Lift a cube.
tasks:
  - {_target_: sims.tasks.cubes.Lift}
