"""Making a material wrap. `tile` has the steps in order."""
