"""`svcap ui`: the viewer, with svcap's Python API behind it."""
