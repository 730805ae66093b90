"""Pretrained backbones, the feature cache and fine-tuning. It needs the `vision` extra."""
