"""Runs the command for `python -m envdoctor`."""

from envdoctor.cli.app import main

main()
