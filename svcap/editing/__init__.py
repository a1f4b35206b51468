"""Edits of a finished material: healing, cropping, rotation, tone, tiling, growing and resizing."""
