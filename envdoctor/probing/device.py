"""Which device the probes are to use."""

from typing import Literal

from envdoctor.model.environment import Environment

Target = Literal["gpu", "cpu", "any"]  # `any`: NVML cannot say, so torch decides


def target_of(environment: Environment) -> Target:
    problem = environment.nvml_problem
    # With a sick driver CUDA would only fail or hang again, and the stack can still be tried on the CPU.
    if environment.backend in ("cpu", "xpu", "mps") or (problem and problem.state in ("mismatch", "lost", "hung")):
        return "cpu"
    return "gpu" if environment.gpus and environment.backend == "cuda" else "any"
