# For train-offline: advantage-weighted fine-tuning of any head.
_target_: algos.offline.config.AdvantageConfig
