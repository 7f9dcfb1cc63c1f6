# For train-offline: behaviour cloning on every episode.
_target_: algos.offline.config.CloningConfig
