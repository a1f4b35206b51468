"""Step 5: from the networks' estimate to a material's files. Its constants are stored with the weights."""
