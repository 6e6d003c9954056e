"""NVIDIA's driver and GPUs, read through NVML."""
