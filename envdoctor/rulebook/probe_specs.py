"""Reads what the probes declare: when each runs, and the ids of their assertions.

The files import torch, so they are parsed and never imported.
"""

import ast
from functools import cache

import msgspec

from envdoctor.model.rule import When
from envdoctor.runtime.shipped import shipped_folder

# The callables that take the id of an assertion, and its place among their arguments.
_ASSERTION_ID_ARGUMENT = {"expect": 1, "WrongResult": 0}


class ProbeSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """The PROBE dictionary of a probe file."""

    order: int
    after: tuple[str, ...] = ()  # probes that must have passed
    when: When = When()  # the jobs that need it; with no conditions, all do
    unless: When | None = None
    default: bool = True  # it runs even while it is unknown whether the job needs it
    with_a_job: bool = False  # needed exactly when anything is known of the job
    quantizes: bool = False  # with bitsandbytes, which a framework with its own quantization does not need
    each_gpu: bool = False  # it runs on every visible GPU
    uses: str | None = None  # a library, or TRAINER: a job that does not import it does not need the probe


@cache
def probe_specs() -> dict[str, ProbeSpec]:
    """Returns every probe by name, in running order. `load_4bit.py` is the probe `load-4bit`."""
    specs = {
        path.stem.replace("_", "-"): msgspec.convert(ast.literal_eval(node.value), ProbeSpec)
        for path in shipped_folder("probes").glob("*.py")
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "PROBE"
    }
    return dict(sorted(specs.items(), key=lambda item: item[1].order))


@cache
def assertion_ids() -> tuple[str, ...]:
    """Returns the ids of the probes' assertions, which a rule's symptom may name."""
    ids = set()
    probes = shipped_folder("probes")
    for path in set(probes.rglob("*.py")).difference((probes / "dryrun").rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.Call(func=ast.Name(id=name), args=arguments) if name in _ASSERTION_ID_ARGUMENT:
                    argument = arguments[_ASSERTION_ID_ARGUMENT[name]]
                    if isinstance(argument, ast.Constant):
                        ids.add(str(argument.value))
    return tuple(sorted(ids))
