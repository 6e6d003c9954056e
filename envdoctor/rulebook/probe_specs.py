"""What each probe says of itself. The files import torch, so they are parsed and never imported."""

import ast
from functools import cache

import msgspec

from envdoctor.model.rule import When
from envdoctor.runtime.shipped import shipped_folder


class ProbeSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """The PROBE dictionary of a probe file."""

    order: int
    after: tuple[str, ...] = ()  # probes that must have passed
    when: When = When()  # the jobs that need it; with no conditions, all do
    unless: When | None = None
    default: bool = True  # does it run while it is unknown whether the job needs it?
    with_a_job: bool = False  # needed exactly when anything is known of the job
    quantizes: bool = False  # with bitsandbytes, which a framework with its own quantization does not need
    each_gpu: bool = False
    uses: str | None = None  # a library, or TRAINER: a job that does not import it does not need the probe


@cache
def probe_specs() -> dict[str, ProbeSpec]:
    """Every probe by name, in running order. `load_4bit.py` is the probe `load-4bit`."""
    specs = {
        path.stem.replace("_", "-"): msgspec.convert(ast.literal_eval(node.value), ProbeSpec)
        for path in shipped_folder("probes").glob("*.py")
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "PROBE"
    }
    return dict(sorted(specs.items(), key=lambda item: item[1].order))
