from envdoctor.hardware.resources import host_memory_mib as host_memory_mib  # forward
