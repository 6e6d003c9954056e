"""Builds each architecture in ARCHITECTURES from its default config, and trains it for a step."""

import json
import os

import torch
import transformers
from envdoctor_probes.dryrun.models import building, registry
from scenarios import scenario


def train(class_name, settings):
    model_class = getattr(transformers, class_name)
    model = model_class(model_class.config_class(**settings))
    inputs = building.trial_inputs(model)
    if "Whisper" in class_name:
        inputs = {"input_features": torch.zeros(1, 80, 3000), "decoder_input_ids": torch.ones(1, 2, dtype=torch.long)}
    model(**inputs)[0].sum().backward()
    real, elements = registry.real_models(model)[""], registry.real_elements(model)
    counted = sum(elements[name] for name, _ in model.named_parameters())
    return {"share": model.num_parameters() / real.parameters, "counted": counted / real.parameters}


for name, settings in json.loads(os.environ["ARCHITECTURES"]).items():

    def run(name=name, settings=settings):
        return train(name, settings)

    run.__name__ = name
    scenario(run)
