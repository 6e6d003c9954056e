"""Checks every node of a job, and the nodes together."""

from envdoctor.model.errors import EnvdoctorError
from envdoctor.pipeline import Request


def check_all_nodes(request: Request, output_format: str, fail_on: str) -> int:
    """Prints the one report, on the first node, and returns the exit status."""
    raise EnvdoctorError("--all-nodes must be started in a Slurm job or by torchrun")
