# OpenVLA-OFT, with an L1 or a token head: see docs/families.md.
_target_: vla.families.openvla.oft.OFTConfig
source: moojink/openvla-7b-oft-finetuned-libero-spatial
tuning: {mode: lora, dtype: bfloat16, gradient_checkpointing: true}
