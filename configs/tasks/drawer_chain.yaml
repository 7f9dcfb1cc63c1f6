# @package sim
# Three stages: open the drawer, put the red cube in it, and close it.
tasks:
  - _target_: sims.tasks.staged.StagedTask
    name: drawer_chain
    objects: [drawer, red_cube, green_cube, blue_cube]
    stages:
      - {relation: open, object: drawer}
      - {relation: in, object: red_cube, target: drawer}
      - {relation: closed, object: drawer}
