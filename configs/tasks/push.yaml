# @package sim
# Push a puck onto a mat.
tasks:
  - {_target_: sims.tasks.push.Push}
