"""The traits that are taken for a job whose framework has no file."""

from envdoctor.frameworks.shared.framework import Framework, MemoryTraits, RehearsalTraits
from envdoctor.model.job import OTHER

# The job does not name its framework, so it is taken for an ordinary fine-tune with transformers.
UNSTATED_FRAMEWORK = Framework(name="", title="", package="", memory=MemoryTraits(quantizes_experts=False))

# The job names one that envdoctor does not read, such as verl, LitGPT or NeMo. It may do anything by itself.
OTHER_FRAMEWORK = Framework(
    name=OTHER,
    title="another framework",
    package="",
    uses_trainer=None,
    own_adapters=None,
    registers_model_types=True,
    rehearsal=RehearsalTraits(not_covered="it is not one that envdoctor knows", own_trainers=True),
)
