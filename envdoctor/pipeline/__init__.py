"""The flow of `check` and `explain`: gather the facts, run the probes, evaluate the checks."""
