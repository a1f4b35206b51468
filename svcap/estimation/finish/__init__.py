"""The finish: post-processing from the networks' estimate to reflectance. `steps.py` lists its steps in order."""
