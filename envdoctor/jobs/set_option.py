from envdoctor.facts import parse_set_options as read_settings  # noqa: F401  # forward
