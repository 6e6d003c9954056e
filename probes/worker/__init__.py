"""The process that runs probes in the inspected interpreter, and the interface that it gives them."""
