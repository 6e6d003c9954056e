"""What each retry gets. A process reads what is undone once, so the scenarios replace that."""

from envdoctor_probes.dryrun import settings
from files import TOKENS
from scenarios import scenario
from transformers import AutoModelForCausalLM


def loaded_without(kind, name):
    settings.may_change = lambda asked: asked != kind
    return AutoModelForCausalLM.from_pretrained(name)


def sizes(model):
    return [model.config.hidden_size, model.config.intermediate_size, bool(model.lm_head.weight.any())]


@scenario
def without():
    allowed = settings.may_change
    try:
        return {
            "width": sizes(loaded_without("width", "small")),
            "width_of_large": sizes(loaded_without("width", "medium")),
            "inner-sizes": sizes(loaded_without("inner-sizes", "small")),
            "weights": sizes(loaded_without("weights", "small")),
            "generation": loaded_without("generation", "small").generate(TOKENS, min_length=20, max_length=20).shape[1],
        }
    finally:
        settings.may_change = allowed
