"""Photos of made-up samples, a batch at a time, on the training device."""
