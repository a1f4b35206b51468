"""From several photos of one sample to aligned `Capture`s: `handheld` for `--together`, `fixed_camera` for `--lamp`."""
