"""The part of the containment that runs inside the job: its writes, uploads and trackers."""
