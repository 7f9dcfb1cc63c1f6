"""A small policy that finds objects which it never trained on, by frozen pretrained models."""
