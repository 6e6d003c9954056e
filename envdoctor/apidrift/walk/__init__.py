"""Follows a job through its libraries, in the order in which Python would."""
