# For train-offline: filtered behaviour cloning, on all but the failed episodes.
_target_: algos.offline.config.CloningConfig
successes_only: true
