from envdoctor.hardware.resources import cgroup_limit as control_group_limit  # noqa: F401  # forward
