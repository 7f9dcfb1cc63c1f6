# For train-offline: advantage-conditioned fine-tuning of any head.
_target_: algos.offline.config.AdvantageConfig
use: condition
