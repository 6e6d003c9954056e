"""Reads NVIDIA's driver and GPUs through NVML. Code outside this folder imports only `nvml`."""
