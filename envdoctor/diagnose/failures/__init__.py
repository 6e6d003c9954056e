"""From failed probes and logs to their causes."""
