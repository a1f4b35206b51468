"""Measuring speed and memory: of whole commands, and of the stages within `infer` and training."""
