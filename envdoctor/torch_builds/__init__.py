"""torch's releases and builds, and which of them suits a driver and its GPUs."""
