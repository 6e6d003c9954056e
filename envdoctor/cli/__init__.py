"""The command line. Each command is a Typer function in the file of its name, and holds no logic."""
