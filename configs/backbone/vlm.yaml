# SmolVLM-256M, frozen unless backbone.tuning.mode=lora.
_target_: vla.backbones.vlm.VLMConfig
image_size: 128
