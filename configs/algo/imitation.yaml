# For train-offline: imitation of every episode, and no more.
_target_: algos.offline.config.CloningConfig
