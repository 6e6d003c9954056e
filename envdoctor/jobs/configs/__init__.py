"""Parses YAML and JSON configs, tells whose they are, and reads those of accelerate and DeepSpeed."""
