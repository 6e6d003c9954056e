"""A rule is an error only for a job that reaches its fault, and a log that shows the fault makes it one for any job."""

import pytest

import envdoctor
from envdoctor.failures.probe_findings import failure_findings
from envdoctor.model.environment import Environment
from envdoctor.model.failure import Failure, Frame
from envdoctor.model.job import Job
from envdoctor.model.probe import ProbeResult
from envdoctor.model.source import SET_OPTION
from envdoctor.rulebook.loader import load_rules
from tests.support.cli import problems, report, settings
from tests.support.jobs import (
    in_a_folder,  # noqa: F401
    troubles,
    write,
)
from tests.support.stacks import pins, stack

LOADS = (
    "import torch\nfrom transformers import AutoModelForCausalLM\nmodel = AutoModelForCausalLM.from_pretrained('m')\n"
)
OWN_LOOP = LOADS + "optimizer = torch.optim.AdamW(model.parameters())\nmodel().loss.backward()\noptimizer.step()\n"
TRAINER = LOADS + "from transformers import Trainer\nTrainer(model=model).train()\n"
CONVERTS = TRAINER.replace("Trainer(model=model)", "from MoD import apply_mod_to_hf\nTrainer(apply_mod_to_hf(model))")


def freeze(packages):
    return write("freeze.txt", "\n".join(packages.split()))


def severity(rule, packages, **options):
    return troubles(envdoctor.check(from_=freeze(packages), **options)).get(rule)


@pytest.mark.parametrize(
    ("rule", "packages"),
    [
        ("optimizer-without-train-mode", "torch==2.4.1 transformers==4.45.2 accelerate==0.33.0"),
        ("accelerate-without-dispatch-batches", "torch==2.4.1 transformers==4.39.3 accelerate==1.0.0"),
        ("accelerate-before-seedable-sampler", "torch==2.2.1 transformers==4.38.2 accelerate==0.25.0"),
    ],
)
def test_a_fault_of_the_trainer_does_not_refuse_a_script_with_its_own_loop(rule, packages):
    assert severity(rule, packages, job=write("trainer.py", TRAINER)) == "error"
    assert severity(rule, packages, job=write("loop.py", OWN_LOOP)) != "error"


def test_mixture_of_depth_is_an_error_only_for_a_script_that_imports_it():
    rule, packages = (
        "mixture-of-depth-transformers-too-new",
        "torch==2.6.0 transformers==4.49.0 mixture-of-depth==1.2.0",
    )
    assert severity(rule, packages) == "warning"
    assert severity(rule, packages, job=write("plain.py", TRAINER)) != "error"
    assert severity(rule, packages, job=write("converts.py", CONVERTS)) == "error"


@pytest.mark.parametrize(
    ("rule", "packages", "facts", "frame", "error"),
    [
        (
            "torchao-too-new-for-peft",
            "peft==0.18.1 torchao==0.18.0",
            {"peft": "lora", "quantization": "4bit"},
            "peft/tuners/lora/torchao.py",
            "ImportError: cannot import name 'LinearActivationQuantizedTensor' from 'torchao.quantization'",
        ),
        (
            "trl-train-sampler-argument",
            "trl==0.17.0 transformers==4.52.4",
            {"trainer": "kto"},
            "transformers/trainer.py",
            "TypeError: KTOTrainer._get_train_sampler() takes 1 positional argument but 2 were given",
        ),
        (
            "accelerate-without-parallelism-config",
            "transformers==4.56.0 accelerate==1.9.0",
            {"model_type": "exaone4"},
            "transformers/trainer.py",
            "AttributeError: 'Accelerator' object has no attribute 'parallelism_config'",
        ),
        (
            "mixture-of-depth-batched-input",
            "mixture-of-depth==1.2.0 transformers==4.40.2",
            {"batch_size": 2},
            "MoD/MoD.py",
            "IndexError: index 1 is out of bounds for dimension 0 with size 1",
        ),
        (
            "fp16-lora-evaluation",
            "peft==0.2.0",
            {"peft": "lora", "weights_dtype": "fp16"},
            "peft/tuners/lora.py",
            "RuntimeError: expected scalar type Half but found Float",
        ),
    ],
)
def test_a_log_proves_what_the_facts_alone_do_not(rule, packages, facts, frame, error):
    assert severity(rule, packages, set=facts) != "error"
    log = f'Traceback (most recent call last):\n  File "/env/site-packages/{frame}", line 1, in forward\n{error}\n'
    first = envdoctor.explain(write("job.log", log), from_=freeze(packages), set=facts).findings[0]
    assert (first.id, first.severity) == (rule, "error")


@pytest.mark.parametrize(
    ("quantization", "exercised", "expected"),
    [("4bit", {}, "warning"), ("4bit", {"quantization": "4bit"}, "error"), ("none", {}, "error")],
)
def test_a_probe_refuses_a_job_only_for_a_fault_on_the_jobs_own_path(quantization, exercised, expected):
    message = "cannot import name 'LinearActivationQuantizedTensor' from 'torchao.quantization'"
    failure = Failure("ImportError", message, (Frame("peft/tuners/lora/torchao.py", 1, "dispatch_torchao"),))
    probe = ProbeResult(name="backward", status="failed", needed=True, exercised=exercised, failure=failure)
    environment = Environment(packages={"peft": "0.18.1", "torchao": "0.18.0"})
    job = Job.stated_by(SET_OPTION, {"peft": "lora", "quantization": quantization})
    (found,) = failure_findings([probe], load_rules(), environment, job)
    assert found.id == "torchao-too-new-for-peft"
    assert found.severity == expected


@pytest.mark.slow
@pytest.mark.parametrize(("quantization", "forecast", "status"), [("none", "error", 1), ("4bit", None, 0)])
def test_the_forecast_about_torchao_agrees_with_a_real_fine_tune(quantization, forecast, status):
    python = stack(*pins("4.57.6", "0.18.1", "1.12.0", "torchao==0.18.0", "bitsandbytes==0.49.1"))
    arguments = ("--python", python, *settings(peft="lora", quantization=quantization))
    assert problems(report(*arguments, "--no-probes")).get("torchao-too-new-for-peft") == forecast
    probed = report(*arguments)
    assert probed["status"] == status, problems(probed)
