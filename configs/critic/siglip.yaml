# How much more a frame is like the words for success than those for failure.
_target_: vla.critics.prompted.siglip.Siglip
