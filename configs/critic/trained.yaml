# A reward critic from train-critic. `checkpoint` is its run folder or file.
_target_: vla.critics.trained.Trained
