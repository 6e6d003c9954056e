"""The GPUs and the state of the node."""
