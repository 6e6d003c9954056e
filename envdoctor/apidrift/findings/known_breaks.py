from envdoctor.apidrift.explain import skip_known_bad_releases as past_known_breaks  # noqa: F401  # forward
