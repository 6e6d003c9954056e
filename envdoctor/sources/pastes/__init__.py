"""The shapes in which people paste an environment, one file for each family. parser.py is the entry point."""
