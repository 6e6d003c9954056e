from envdoctor.apidrift.explain import guess_api_failure as api_guess  # noqa: F401  # forward
