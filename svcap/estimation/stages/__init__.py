"""Steps 2 to 4: what each network is shown, and how its answer corrects the maps. Training runs the same code."""
