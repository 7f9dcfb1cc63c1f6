# @package sim
# The default suite: each cube on each plate.
tasks:
  - {_target_: sims.tasks.pick_place.PickPlace, cube: red, plate: yellow}
  - {_target_: sims.tasks.pick_place.PickPlace, cube: red, plate: white}
  - {_target_: sims.tasks.pick_place.PickPlace, cube: green, plate: yellow}
  - {_target_: sims.tasks.pick_place.PickPlace, cube: green, plate: white}
  - {_target_: sims.tasks.pick_place.PickPlace, cube: blue, plate: yellow}
  - {_target_: sims.tasks.pick_place.PickPlace, cube: blue, plate: white}
