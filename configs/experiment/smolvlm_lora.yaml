# @package _global_
# A short `smolvlm` with LoRA on the language model, which then runs in every epoch.
defaults:
  - smolvlm
  - override /policy: vlm
  - _self_
policy:
  backbone:
    tuning: {mode: lora}
algo:
  iterations: 20
  epochs: 2
  minibatches: 12
  final_lr: 0.5
