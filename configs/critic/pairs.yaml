# Signed progress between consecutive frames, from a served model such as VLAC.
_target_: vla.critics.prompted.pairs.Pairs
