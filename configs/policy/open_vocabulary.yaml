# Finds objects that it never trained on, by a frozen SigLIP. It is trained in sim=household.
_target_: vla.modular.ModularConfig
backbone:
  _target_: vla.open_vocabulary.backbone.OpenVocabularyConfig
