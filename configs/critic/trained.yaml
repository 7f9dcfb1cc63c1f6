# One that train-critic has made. `checkpoint` is its run folder or file.
_target_: vla.critics.trained.Trained
