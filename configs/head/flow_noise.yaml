# @package policy.head
# Flow matching, with learned noise at every step.
_target_: vla.heads.flow.FlowConfig
method: noise
