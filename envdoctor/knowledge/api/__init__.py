"""What libraries need from each other: the shipped record of it, and how a job is followed through it."""
