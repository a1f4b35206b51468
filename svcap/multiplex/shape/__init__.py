"""Reconstructing a whole object from a turntable capture. Needs the `shape` extra."""
