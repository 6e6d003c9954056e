"""Has each launcher start at most two ranks, on this machine."""
