from envdoctor.failures.log_origin import default_interpreter_if_used as default_if_it_owns  # noqa: F401  # forward
