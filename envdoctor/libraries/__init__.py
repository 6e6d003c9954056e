"""The training libraries: which they are, which import which, and which a job loads."""
