# @package policy.head
# Flow matching, with one random step.
_target_: vla.heads.flow.FlowConfig
method: sde
