"""One material from several photos, by inverse rendering. `flashes` is for `--together`, and `lamps` for `--lamp`."""
