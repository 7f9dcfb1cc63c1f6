# Signed progress from each frame to the next, as a served critic such as VLAC tells it.
_target_: vla.critics.prompted.pairs.Pairs
