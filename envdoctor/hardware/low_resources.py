from envdoctor.hardware.resources import low_resources as shortages  # noqa: F401  # forward
