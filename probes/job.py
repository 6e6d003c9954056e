"""Does the user's own job, with all of its settings together, run at toy size?"""

import importlib

from .support.trial import TRAINER, Trial, installed, require

PROBE = {"order": 100, "after": ["device"], "with_a_job": True}
# Frameworks that patch the libraries, and the module whose import does it.
_PATCHING = {"unsloth": "unsloth", "axolotl": "axolotl.train"}


def run(trial: Trial) -> str:
    if not trial.imports("transformers"):
        from .rehearsal import torch_job

        return torch_job.rehearse(trial)
    require("transformers")
    if trial.imports(TRAINER):
        require("accelerate")
    framework = trial.job.get("framework", "")
    obstacle = _import_first(framework, trial) if framework in _PATCHING else None

    if framework == "trl" and installed("trl"):  # whichever trainer is rehearsed
        importlib.import_module("trl")

    from .rehearsal.lifecycle import rehearse

    return rehearse(trial, {"framework": obstacle} if obstacle else {})


def _import_first(framework: str, trial: Trial) -> "str | None":
    if not installed(framework):
        return f"{framework} is not installed"
    trial.stage(f"importing {framework}")
    try:
        importlib.import_module(_PATCHING[framework])
    except Exception as error:
        if trial.target == "gpu":
            raise
        return f"{framework} does not import without a GPU: {type(error).__name__}"
    return None
