from envdoctor.apidrift.explain import api_failure_finding  # noqa: F401  # forward
