# SigLIP similarity of a frame to a text for success, against one for failure.
_target_: vla.critics.prompted.siglip.Siglip
