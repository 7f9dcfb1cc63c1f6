# @package sim
# Insert a square peg. The hand turns, so actions have seven numbers.
tasks:
  - {_target_: sims.tasks.peg.InsertPeg}
