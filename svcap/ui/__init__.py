"""`svcap ui`: the viewer's page with more controls, and a local server that runs svcap's Python API for it."""
