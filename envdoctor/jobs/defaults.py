from envdoctor.jobs.reader import with_defaults  # noqa: F401  # forward
