from envdoctor.apidrift.explain import refused_flags_finding  # noqa: F401  # forward
