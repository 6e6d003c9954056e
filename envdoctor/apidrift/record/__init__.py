"""The shipped record of what each release of a library defines and uses."""
