"""The tiny models and data that probes train, and the ways to train them."""
