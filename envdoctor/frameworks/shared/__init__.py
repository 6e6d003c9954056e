"""The parts that frameworks share: their type, the builder of job facts, and readers of common settings."""
