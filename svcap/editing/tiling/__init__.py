"""Making a material tile seamlessly. `tile.make_tileable` runs the steps in order."""
