"""Every test here writes its files into a folder of its own."""

from tests.support.jobs import in_a_folder  # noqa: F401
