"""Synthetic flash photos of random materials, rendered a batch at a time on the training device."""
