# @package policy.head
# Binned actions, all decoded at once.
_target_: vla.heads.tokens.TokenConfig
