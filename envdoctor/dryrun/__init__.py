"""Runs the user's own command at toy size, contained, and judges how it ends. probes/dryrun/ is its hook."""
