from envdoctor.installed.collect import collect_environment as collect  # noqa: F401  # forward
