# @package sim
# All our tasks but the peg.
tasks:
  - {_target_: sims.tasks.pick_place.PickPlace, cube: red, plate: yellow}
  - {_target_: sims.tasks.pick_place.PickPlace, cube: red, plate: white}
  - {_target_: sims.tasks.pick_place.PickPlace, cube: green, plate: yellow}
  - {_target_: sims.tasks.pick_place.PickPlace, cube: green, plate: white}
  - {_target_: sims.tasks.pick_place.PickPlace, cube: blue, plate: yellow}
  - {_target_: sims.tasks.pick_place.PickPlace, cube: blue, plate: white}
  - {_target_: sims.tasks.cubes.Lift}
  - {_target_: sims.tasks.push.Push}
  - {_target_: sims.tasks.cubes.Stack}
  - {_target_: sims.tasks.drawer.OpenDrawer}
