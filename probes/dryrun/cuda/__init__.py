"""Has the CPU answer for CUDA, where there is no GPU."""
