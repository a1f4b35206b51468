"""`viewer.html`: a self-contained WebGL page that relights a material offline. `page.py` assembles it."""
