"""Arguments that the Trainer refuses as it starts: predicted where that is certain, and explained from a log."""

import pytest

import envdoctor
from tests.support.jobs import write

CPU, CUDA = "torch==2.9.1+cpu", "torch==2.9.1+cu128"
BF16, BOTH = "bf16-without-gpu", "two-precisions-chosen"
IDS = {BF16, BOTH, *(f"{name}-missing" for name in ("wandb", "tensorboard", "mlflow", "tracker"))}
IMPORTS = "from transformers import HfArgumentParser, Trainer, TrainingArguments\n"
PARSES = IMPORTS + "(args,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()\n"
NO_GPU = "Your setup doesn't support bf16/gpu. You need to assign use_cpu if you want to train the model on CPU."
NO_FLASH = "ImportError: the package for FlashAttention2 doesn't seem to be installed."


def freeze(*packages):
    """A whole `pip list`, so that what it leaves out is absent."""
    usual = "transformers==4.57.6 accelerate==1.10.1 pip==25.0 filelock==3.19.1 jinja2==3.1.6 sympy==1.14.0"
    usual += " networkx==3.5 fsspec==2025.9.0 typing-extensions==4.15.0 numpy==2.2.6 pyyaml==6.0.2 tqdm==4.67.1"
    usual += " packaging==25.0 regex==2025.9.1 requests==2.32.5 idna==3.10 certifi==2025.8.3 urllib3==2.5.0"
    usual += " markupsafe==3.0.2 mpmath==1.3.0 safetensors==0.6.2 tokenizers==0.22.1 huggingface-hub==0.35.3"
    versions = dict(pin.split("==") for pin in (*usual.split(), *packages))
    rows = "".join(f"{name} {versions[name]}\n" for name in sorted(versions))
    return write("list.txt", f"Package Version\n------- -------\n{rows}")


def script(arguments, then=""):
    return write("train.py", f"{IMPORTS}args = TrainingArguments('o', {arguments})\n{then}\nTrainer(args=args).train()")


def refusals(*packages, **options):
    found = envdoctor.check(from_=freeze(*packages), **options).findings
    return {finding.id: finding.severity for finding in found if finding.id in IDS}


@pytest.mark.parametrize(
    ("arguments", "packages", "expected"),
    [
        ("bf16=True", [CPU], BF16),
        ("bf16_full_eval=True", [CPU], BF16),
        ("bf16=True", [CPU, "transformers==4.52.1"], BF16),
        ("bf16=True", [CPU, "transformers==4.51.3"], None),
        ("bf16=True", [CUDA], None),
        ("bf16=True", [CPU, "torch-npu==2.9.1"], None),
        ("bf16=True, use_cpu=True", [CPU], None),
        ("bf16=True, no_cuda=True", [CPU], None),
        ("bf16=True, use_cpu=not found()", [CPU], None),
        ("bf16=True, **more()", [CPU], None),
        ("bf16=True, fp16=True", [CUDA], BOTH),
        ("bf16_full_eval=True, fp16_full_eval=True", [CUDA], BOTH),
        ("bf16=True, fp16=not found()", [CUDA], None),
        ("report_to='wandb'", [CUDA], "wandb-missing"),
        ("report_to=['wandb', 'mlflow']", [CUDA, "wandb==0.22.0"], "mlflow-missing"),
        ("report_to='mlflow'", [CUDA, "mlflow-skinny==3.4.0"], None),
        ("report_to='tensorboard'", [CUDA], "tensorboard-missing"),
        ("report_to='tensorboard'", [CUDA, "tensorboardX==2.6.4"], None),
        ("report_to='all'", [CUDA], None),
    ],
)
def test_the_arguments_of_a_script(arguments, packages, expected):
    assert refusals(*packages, job=script(arguments)) == ({expected: "error"} if expected else {})


def test_a_precision_alone_says_nothing_of_use_cpu():
    assert refusals(CPU, set={"precision": "bf16"}) == {}


def test_trl_asks_for_bf16_by_default():
    job = write("train.py", "from trl import SFTConfig, SFTTrainer\nSFTTrainer('m', args=SFTConfig('o'))")
    assert refusals(CPU, "trl==0.23.0", job=job) == {BF16: "error"}
    assert refusals(CPU, "trl==0.18.2", job=job) == {}


def test_flags_and_configs():
    command = ["python", write("train.py", PARSES + "Trainer(args=args).train()"), "--bf16"]
    assert refusals(CPU, command=[*command, "--report_to", "wandb"]) == {BF16: "error", "wandb-missing": "error"}
    assert refusals(CPU, command=[*command, "--use_cpu"]) == {}
    assert refusals(CPU, command=[*command, "--no_cuda"]) == {}
    both = "bf16: true\nfp16: true\n"
    assert refusals(CUDA, job=write("trl.yaml", f"model_name_or_path: m\n{both}")) == {BOTH: "error"}
    assert refusals(CUDA, job=write("axolotl.yaml", f"base_model: m\n{both}")) == {}


def test_what_a_script_may_overrule_is_no_error():
    flags = ["--report_to", "wandb"]
    assert refusals(CUDA, job=script("report_to='wandb'", "args.report_to = []")) == {}
    assert refusals(CUDA, command=["python", script("report_to=pick()"), *flags]) == {"wandb-missing": "warning"}
    alters = write("train.py", PARSES + "args.report_to = []\nTrainer(args=args).train()")
    assert refusals(CUDA, command=["python", alters, *flags]) == {"wandb-missing": "warning"}
    branch = write("train.py", IMPORTS + "if found():\n    Trainer(args=TrainingArguments('o', bf16=True))")
    assert refusals(CPU, job=branch) == {BF16: "warning"}


def test_a_partial_paste_does_not_show_a_tracker_to_be_missing():
    found = envdoctor.check(from_=write("few.txt", CUDA), job=script("report_to='wandb'")).findings
    assert IDS & {finding.id for finding in found} == set()


def test_other_trackers_are_installed_together():
    found = envdoctor.check(from_=freeze(CUDA), job=script("report_to=['comet_ml', 'clearml']")).findings
    assert [finding.fixes[0].install for finding in found if finding.id in IDS] == [("comet-ml", "clearml")]


@pytest.mark.parametrize(
    ("message", "packages", "expected"),
    [
        (f"ValueError: {NO_GPU}", None, BF16),
        (f"ValueError: {NO_GPU}", [CPU], BF16),
        (f"ValueError: {NO_GPU}", [CUDA], BF16),
        (f"ValueError: {NO_GPU} You need Ampere+ GPU with cuda>=11.0.", ["torch==2.2.2"], "bf16-before-ampere"),
        (NO_FLASH, None, "flash-attention-missing"),
        (NO_FLASH, [CUDA], "flash-attention-missing"),
        (NO_FLASH, [CUDA, "kernels==0.10.2"], "flash-attention-needs-hub"),
    ],
)
def test_the_messages_are_explained(message, packages, expected):
    options = {"from_": freeze(*packages)} if packages else {}
    first = envdoctor.explain(write("job.log", message), **options).findings[0]
    assert (first.id, first.severity) == (expected, "error")
