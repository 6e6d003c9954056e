"""Reads the GPUs and the state of the node, and checks them. `checks` has the checks; `nvidia` reads the GPUs."""
