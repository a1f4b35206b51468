"""Finishing a material: healing, cropping, turning, tone, tiling and size."""
