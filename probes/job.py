"""Does the user's own job, with all of its settings together, run at toy size?"""

import importlib

from .support.trial import TRAINER, Trial, installed, require

PROBE = {"order": 100, "after": ["device"], "with_a_job": True}


def run(trial: Trial) -> str:
    if not trial.imports("transformers"):
        from .rehearsal import torch_job

        return torch_job.rehearse(trial)
    require("transformers")
    if trial.imports(TRAINER):
        require("accelerate")
    framework, patching_module = trial.job.get("framework", ""), trial.framework["import_first"]
    obstacle = _import_first(framework, patching_module, trial) if patching_module else None

    if framework == "trl" and installed("trl"):  # whichever trainer is rehearsed
        importlib.import_module("trl")

    from .rehearsal.lifecycle import rehearse

    return rehearse(trial, {"framework": obstacle} if obstacle else {})


def _import_first(framework: str, module: str, trial: Trial) -> "str | None":
    """Import the module with which a framework patches the libraries. Returns the reason if that cannot be done."""
    if not installed(module.partition(".")[0]):
        return f"{framework} is not installed"
    trial.stage(f"importing {framework}")
    try:
        importlib.import_module(module)
    except Exception as error:
        if trial.target == "gpu":
            raise
        return f"{framework} does not import without a GPU: {type(error).__name__}"
    return None
