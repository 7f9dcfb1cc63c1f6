# OpenVLA: see docs/families.md. It needs policy.unnorm_key, or policy.statistics=fresh.
_target_: vla.families.openvla.policy.OpenVLAConfig
source: openvla/openvla-7b
tuning: {mode: lora, dtype: bfloat16, gradient_checkpointing: true}
