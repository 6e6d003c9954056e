"""Makes each model that the job loads small."""
