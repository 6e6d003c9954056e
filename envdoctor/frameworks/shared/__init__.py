"""What the frameworks are built from: their type, the builder of job facts, and readers of common settings."""
