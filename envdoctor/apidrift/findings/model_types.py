from envdoctor.apidrift.explain import model_type_failure_finding  # noqa: F401  # forward
