"""One material from several photos, by inverse rendering. `flash_count` is for `--together`, and `lamps` for `--lamp`."""
