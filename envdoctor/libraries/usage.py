"""Will the job load a package? That decides whether a broken one is an error."""

from collections.abc import Iterable

from envdoctor.model.environment import TRAINER, Environment
from envdoctor.model.finding import Severity
from envdoctor.model.job import Job, spell
from envdoctor.model.versions import Placement, place

# Trainer imports each of these that is installed, and datasets too.
_ALWAYS = ("torch", "numpy", "transformers", "tokenizers", "safetensors", "huggingface-hub", "accelerate", "peft")
_WITH_DATASETS = ("datasets", "pyarrow", "pandas")
# The releases of transformers that import a package merely because it is there, for Trainer and a Llama model.
_ON_SIGHT = {
    "torchvision": ">=4.46",  # only beside pillow
    "pillow": "*",
    "scipy": ">=4.46",
    "scikit-learn": "<5.21",
    "torchao": ">=4.45,!=4.47.*,!=4.48.*,!=4.49.*,!=4.50.*",  # from 5.0, only torchao 0.15 and later
    "deepspeed": ">=4.41",  # as Trainer unwraps its model
    "apex": "<4.53",
    "flash-attn": ">=4.34,<4.54",  # only where torch sees a GPU
}
_FOR_FACT = {
    ("attention", "flash_attention_2"): ("flash-attn",),
    ("attention", "flash_attention_3"): ("flash-attn-3",),
    ("quantization", "4bit"): ("bitsandbytes",),
    ("quantization", "8bit"): ("bitsandbytes",),
    ("distributed", "deepspeed"): ("deepspeed",),
    ("framework", "unsloth"): ("unsloth", "unsloth-zoo", "trl", "xformers", "triton", "bitsandbytes"),
    ("framework", "axolotl"): ("axolotl", "trl"),
    ("framework", "llamafactory"): ("llamafactory", "trl"),
    ("framework", "torchtune"): ("torchtune", "torchao"),
    ("framework", "trl"): ("trl",),
}


def asked_for(package: str, job: Job) -> str | None:
    """The stated job fact that needs the package, as evidence."""
    facts = job.without_assumptions().facts
    for key, value in facts.items():
        needed = _FOR_FACT.get((key, spell(value)), ())
        if key == "optimizer" and any(word in spell(value).lower() for word in ("bnb", "8bit", "paged")):
            needed = () if "torch" in spell(value) else ("bitsandbytes",)
        if package in needed and (package, facts.get("framework")) != ("bitsandbytes", "torchtune"):
            return f"{job.cited(key)}, needs {package}"
    return None


def why_loaded(package: str, environment: Environment, job: Job) -> str | None:
    if reason := asked_for(package, job):
        return reason
    if package in environment.script_imports:
        return f"the job imports {package}"
    if not environment.job_imports(package):
        return None
    if package == TRAINER:
        return "the job is taken to train with Trainer"
    if environment.imported is not None:
        return f"the job imports {package}" if package in environment.imported else None
    if package in _ALWAYS or (package in _WITH_DATASETS and "datasets" in environment.packages):
        return f"a fine-tune imports {package}"
    if package == "bitsandbytes" and _peft_loads_bitsandbytes(environment, job):
        return "peft imports bitsandbytes whenever it is installed"
    transformers = environment.packages.get("transformers") if environment.job_imports("transformers") else None
    if package == "flash-attn" and (environment.backend == "cpu" or environment.gpus == ()):
        return None
    if package == "torchvision" and environment.lacks("pillow"):
        return None
    old_torchao = place(environment.packages.get("torchao"), "<0.15") is Placement.INSIDE
    if package == "torchao" and old_torchao and place(transformers, ">=5") is Placement.INSIDE:
        return None
    if package == "deepspeed" and not environment.job_imports(TRAINER):
        return None
    if transformers and package in _ON_SIGHT and place(transformers, _ON_SIGHT[package]) is Placement.INSIDE:
        return f"transformers {transformers} imports {package} whenever it is installed"
    return None


def _peft_loads_bitsandbytes(environment: Environment, job: Job) -> bool:
    """Before 0.11 it does so as it is imported, and later as it adds an adapter."""
    version, method = environment.packages.get("peft"), job.facts.get("peft")
    if version is None or method == "none" or not environment.job_imports("peft"):
        return False
    return method is not None or place(version, "<0.11") is Placement.INSIDE or not _is_described(environment, job)


def _is_described(environment: Environment, job: Job) -> bool:
    return bool(job.without_assumptions().facts or environment.not_imported or environment.maybe_imported)


def consequence(breaks: Iterable[str], environment: Environment, job: Job) -> tuple[Severity, str]:
    """How grave it is that these packages cannot be imported, and the evidence for that."""
    reason = next(filter(None, (why_loaded(package, environment, job) for package in breaks)), None)
    return ("error", reason) if reason else (severity_if_unused(environment, job), "this job is not known to load it")


def severity_if_unused(environment: Environment, job: Job) -> Severity:
    """For a fault in what the job is not known to use. With no job to go by, any package may be the one it needs."""
    return "info" if _is_described(environment, job) else "warning"
