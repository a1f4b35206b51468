"""Step 1: the flash, and one or a few uniform materials, fitted to the photo."""
