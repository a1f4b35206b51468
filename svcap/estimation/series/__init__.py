"""One material from several photos, by rendering against them all. `flashes` and `lamps` each start the solver."""
