"""The finish: from the networks' estimate to reflectance. `steps.py` lists its steps in order."""
