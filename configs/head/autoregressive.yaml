# @package policy.head
# Binned actions, each decoded given those before it.
_target_: vla.heads.tokens.TokenConfig
decoding: autoregressive
