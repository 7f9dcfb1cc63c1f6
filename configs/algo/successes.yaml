# For train-offline: imitation of all but the failures.
_target_: algos.offline.config.CloningConfig
successes_only: true
