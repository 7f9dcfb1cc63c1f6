# @package sim
# Open a drawer.
tasks:
  - {_target_: sims.tasks.drawer.OpenDrawer}
