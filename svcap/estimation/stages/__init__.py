"""Each network's inputs, and how its outputs correct the maps: steps 2 to 4 of docs/method.md. Training shares them."""
