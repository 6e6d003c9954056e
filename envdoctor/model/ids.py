"""The ids that a finding can have, so that a mistyped --ignore does not pass unnoticed."""

from collections.abc import Iterable

from envdoctor.model.errors import nearest_name

# Those that several modules give or look for.
NAME_MISSING, KEYWORD_UNKNOWN = "name-missing", "keyword-unknown"
VERSION_REFUSED, DEPENDENCY_MISSING = "version-refused", "dependency-missing"
BETWEEN_LIBRARIES = (NAME_MISSING, KEYWORD_UNKNOWN, VERSION_REFUSED, DEPENDENCY_MISSING)
API_LACKING = (NAME_MISSING, KEYWORD_UNKNOWN)  # the library is there, but not what is asked of it
MODEL_TYPE_UNKNOWN = "model-type-unknown"
UNMET_REQUIREMENT = "unmet-requirement"

# Those of findings that come from code, not from a rule.
BUILT_IN = frozenset(
    {
        *BETWEEN_LIBRARIES, MODEL_TYPE_UNKNOWN,
        "accelerate-deepspeed-set-twice", "accelerate-invalid-value", "accelerate-processes-missing",
        "accelerate-unknown-key", "accelerate-unquoted-value", "activations-may-not-fit", "all-reduce-unfinished",
        "bitsandbytes-library-missing", "built-for-another-python", "built-for-another-torch", "built-for-numpy-1",
        "cause-found-by-experiment", "check-crashed", "compiler-missing", "config-stray-whitespace",
        "conflicting-versions", "copy-hides-library", "cuda-library-mismatch", "cuda-library-missing",
        "cuda-library-shadowed", "deepspeed-contradicts-trainer", "driver-library-mismatch",
        "fabric-manager-not-running", "files-missing", "files-overwritten", "gpu-access-denied",
        "gpu-leftover-processes", "gpu-lost", "gpu-memory-fault", "gpu-memory-fault-contained", "gpu-missing",
        "gpu-needs-reset", "gpu-required", "gpu-row-remap-failed", "gpu-slowdown", "installed-by-pip-and-conda",
        "installed-twice", "job-cannot-fit-gpu", "job-cannot-fit-host", "library-missing",
        "llama-tokenizer-class-unknown", "local-file-shadows-library", "locked-memory-low",
        "mig-with-several-processes", "mig-without-instance", "more-processes-than-gpus", "node-silent",
        "node-unusable", "nodes-differ", "nvcc-mismatch", "nvcc-missing", "nvml-failed", "nvml-hung", "restart-needed",
        "cache-folder-unwritable", "network-interface-unusable", "saved-verdict", "variables-not-checked",
        "scratch-space-low", "shared-memory-low", "system-library-too-old", "tokenizer-class-unknown", "torch-missing",
        "two-cuda-generations", "unexplained-failure", "unmet-requirement", "unmet-requirement-elsewhere",
    }
)  # fmt: skip


def unknown_id_notes(ignored: Iterable[str], rule_ids: Iterable[str]) -> list[str]:
    """A note for each id that no finding has. It is no error: one list may serve several releases and sites."""
    known = BUILT_IN.union(rule_ids)
    return [_note(name, known) for name in dict.fromkeys(ignored) if name not in known]


def _note(name: str, known: Iterable[str]) -> str:
    nearest = nearest_name(name, known)
    return f"no finding has the id {name!r}" + (f"; did you mean {nearest!r}?" if nearest else "")
