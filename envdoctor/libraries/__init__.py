"""The training libraries: which they are (table.py), which import which, and which a job loads."""
