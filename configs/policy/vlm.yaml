# A pretrained vision-language model with a new head. `head=` chooses the head.
_target_: vla.modular.ModularConfig
backbone:
  _target_: vla.backbones.vlm.VLMConfig
