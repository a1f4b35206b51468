"""The `Material` type, its folder format, and the maps derived from it."""
