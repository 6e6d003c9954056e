"""Training frameworks, one file each: their packages, commands, configs and defaults."""
