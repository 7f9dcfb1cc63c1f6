# @package sim
# Lift a 4 cm cube of 500 g, with time for a real robot's speed limits.
tasks:
  - {_target_: sims.tasks.cubes.LiftHeavy}
