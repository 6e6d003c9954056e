"""A model type or tokenizer class that the installed transformers lacks."""

import json

import pytest

from tests.support.cli import problems
from tests.support.jobs import (
    check,
    check_live,
    troubles,
    write,
    write_model,
)
from tests.support.scripts import HEAD


def test_a_model_type_that_transformers_lacks():
    answer = check_live(job=write_model(model_type="new", transformers_version="99.1"))
    [found] = [finding for finding in answer.findings if finding.id == "model-type-unknown"]
    assert (found.severity, found.fixes[0].install) == ("error", ("transformers>=99.1",))
    assert "model-type-unknown" not in troubles(
        check_live(job=write_model(model_type="new", auto_map={"AutoConfig": "a.B"}))
    )
    assert troubles(check_live(job=write_model(model_type="gpt-sw3", tokenizer="LLaMATokenizer"))) == troubles(
        check_live()
    )


def test_a_tokenizer_class_that_transformers_4_lacks(venv):
    venv.add_torch("2.3.1+cpu").add("transformers", "4.31.0")
    write(venv.site / "transformers" / "__init__.py", "raise SystemExit")
    write(venv.site / "transformers" / "models" / "a" / "tokenization_a.py", "class OldTokenizerFast(Base): ...")
    assert problems(venv.report("--job", write_model(tokenizer="OldTokenizer"))) == {}
    assert problems(venv.report("--job", write_model(tokenizer="NewTokenizer"))) == {"tokenizer-class-unknown": "error"}


def test_the_misspelt_llama_tokenizer_is_one_finding():
    write_model(tokenizer="LLaMATokenizer")
    assert troubles(check("transformers==4.31.0", job="model")) == {"llama-tokenizer-class-unknown": "error"}
    named = check("transformers==4.31.0", job="model", set={"model": "decapoda-research/llama-7b-hf"})
    assert troubles(named) == {"llama-tokenizer-misspelled": "error"}
    script = write("t.py", "LlamaTokenizer.from_pretrained('model')\nLlamaForCausalLM.from_pretrained('model')")
    assert troubles(check("transformers==4.31.0", job=script)) == {}


@pytest.mark.parametrize(("first", "severity"), [("", "error"), ("import my_models\n", "warning")])
def test_another_module_may_register_the_models_classes(first, severity):
    write("m/config.json", json.dumps({"model_type": "llama", "tokenizer_class": "LLaMATokenizer"}))
    job = write("train.py", f"{first}{HEAD}Trainer(Auto.from_pretrained('m'))")
    assert troubles(check("transformers==4.31.0", job=job)).get("llama-tokenizer-class-unknown") == severity
