"""The check of pastes, users' scripts and configs against the shipped record of releases."""

import pytest

import envdoctor
from tests.support.apidrift import errors, fix_changes, with_severity
from tests.support.stacks import pins, stack

FREEZE = (
    "torch==2.6.0 filelock==3.18.0 typing-extensions==4.13.0 sympy==1.13.1 networkx==3.4 jinja2==3.1.6 fsspec==2025.3.0"
)
WORKING = "transformers==4.51.3 peft==0.15.2 accelerate==1.6.0 trl==0.17.0"


@pytest.mark.parametrize(
    ("packages", "title", "fixes"),
    [
        (
            "peft==0.17.1 transformers==5.0.0",
            "peft 0.17.1 imports HybridCache from transformers, which dropped it in 5.0.0",
            ["peft>=0.18.0", "transformers>=4.44.0,<5.0.0"],
        ),
        (
            "peft==0.17.1 transformers==4.55.4 accelerate==0.31.0",
            "peft 0.17.1 imports clear_device_cache from accelerate.utils.memory, which has it only since 0.32.0",
            ["accelerate>=0.32.0", "peft<0.15.0"],
        ),
        (
            "transformers==4.37.2 accelerate==1.0.0",
            "transformers 4.37.2 passes dispatch_batches= to Accelerator, but accelerate dropped it in 1.0.0",
            ["transformers>=4.40.0", "accelerate<1.0.0"],
        ),
        (
            "transformers==4.51.3 accelerate==0.25.0",
            "transformers 4.51.3 refuses accelerate 0.25.0: it requires accelerate>=0.26.0",
            ["accelerate>=0.26.0", "transformers<4.45.0"],
        ),
    ],
)
def test_an_incompatibility_gets_a_fix_for_each_library(check, packages, title, fixes):
    finding = errors(check(packages))[0]
    assert (finding.title, fix_changes(finding)) == (title, fixes)


@pytest.mark.parametrize(
    "packages",
    [
        WORKING,
        "peft==0.18.0 transformers==5.0.0",
        "peft==0.17.1 transformers==4.57.6",
        "transformers==4.55.4 accelerate==1.10.0 "
        + FREEZE
        + " numpy==2.2.0 huggingface-hub==0.34.4 tokenizers==0.21.4 "
        "safetensors==0.6.2 regex==2025.7.34 requests==2.32.4 pyyaml==6.0.2 packaging==25.0 tqdm==4.67.1 psutil==7.0.0 "
        "urllib3==2.5.0",  # it names TensorFlow classes that are only placeholders
    ],
)
def test_releases_that_fit_get_no_error(check, packages):
    assert errors(check(packages)) == []


def test_a_rule_about_the_same_incompatibility_keeps_its_id(check):
    (finding,) = errors(check("transformers==4.51.3 datasets==2.14.5 pyarrow==21.0.0"))
    assert finding.also == ("name-missing",)
    assert "datasets 2.14.5 uses pyarrow.PyExtensionType, but pyarrow dropped it in 21.0.0" in finding.evidence


def test_only_what_the_job_reaches_is_an_error(check):
    packages = "transformers==4.45.2 accelerate==1.0.0 trl==0.12.2"
    assert errors(check(packages, set={"framework": "transformers"})) == errors(check(packages)) == []
    assert "framework=trl" in {note.condition for note in with_severity(check(packages), "info")}
    assert fix_changes(errors(check(packages, set={"framework": "trl"}))[0]) == ["transformers>=4.46.0", "trl<0.12.0"]


def test_a_package_that_breaks_the_job_by_being_installed_can_be_removed(check):
    (finding,) = errors(check("peft==0.19.1 transformers==5.12.0 torchao==0.6.1"))
    assert "version-refused" in (finding.id, *finding.also)
    assert "-torchao" in fix_changes(finding)
    assert errors(check("peft==0.19.1 transformers==5.12.0 torchao==0.6.1", set={"peft": "none"})) == []


def test_a_version_beyond_the_record_is_unknown(check):
    report = check("peft==0.17.1 transformers==99.0.0")
    assert report.verdict == "incomplete"
    assert errors(report) == []
    assert "transformers 99.0.0" in report.unchecked[0]
    assert report.data_date in report.unchecked[0]


def test_a_development_build_fails_only_if_both_neighbours_do(check):
    assert errors(check("peft==0.17.1 transformers==5.0.0.dev0")) == []
    assert errors(check("peft==0.17.1 transformers==5.1.0.dev0"))[0].id == "name-missing"


def test_a_paste_is_held_to_declared_requirements(check):
    (finding,) = with_severity(check("trl==0.17.0 datasets==2.20.0"), "warning")
    assert (finding.id, fix_changes(finding)) == ("unmet-requirement", ["datasets>=3.0.0"])


SCRIPT = """\
from transformers import Trainer, TrainingArguments
{imports}

def main():
    options = dict(output_dir="out", evaluation_strategy="steps")
    {condition}
        Trainer(model=None, args=TrainingArguments(**options)).train()

if __name__ == "__main__":
    main()
"""


@pytest.fixture
def script(tmp_path):
    def script(imports="", condition="if True:", text=SCRIPT):
        (tmp_path / "train.py").write_text(text.format(imports=imports, condition=condition))
        return tmp_path / "train.py"

    return script


def test_a_script_with_a_dropped_keyword(check, script):
    assert errors(check("transformers==4.50.3", job=script())) == []
    (finding,) = errors(check("transformers==4.52.0", job=script()))
    assert finding.title.endswith("evaluation_strategy= to TrainingArguments, but transformers dropped it in 4.51.0")
    assert fix_changes(finding) == [
        f"Write eval_strategy= in place of evaluation_strategy= in {script()}, line 7",
        "transformers<4.51.0",
    ]


def test_a_line_that_may_not_run_is_a_warning_and_a_guarded_one_nothing(check, script):
    report = check("transformers==4.52.0", job=script(condition="if input():"))
    assert errors(report) == []
    assert [finding.id for finding in with_severity(report, "warning")] == ["keyword-unknown"]
    guarded = script(
        "import transformers\nfrom packaging.version import parse",
        'if parse(transformers.__version__) < parse("4.46"):',
    )
    assert "keyword-unknown" not in {finding.id for finding in check("transformers==4.52.0", job=guarded).findings}


def test_a_script_with_a_dropped_import_and_modules_of_its_own(check, script):
    path = script("import my_helpers\nfrom transformers import AdamW")
    (finding,) = errors(check("transformers==4.50.3", job=path))
    assert "imports AdamW from transformers, which dropped it in 4.50.0" in finding.title


def test_an_inherited_keyword_is_blamed_on_the_library_that_dropped_it(check, script):
    path = script(text="from trl import SFTConfig\nSFTConfig('out', evaluation_strategy='no')")
    (finding,) = errors(check("transformers==4.52.4 trl==0.18.0", job=path))
    assert fix_changes(finding)[1] == "transformers<4.51.0"


def test_a_flag_that_the_scripts_parser_will_refuse(check, script):
    text = "from transformers import HfArgumentParser, Trainer, TrainingArguments\n"
    text += "(args,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()\nTrainer(args=args)"
    command = f"python {script(text=text)} --evaluation_strategy steps --my_own 1 --bf16"
    assert [finding.id for finding in errors(check("transformers==4.52.0", command=command))] == ["keyword-unknown"]


def test_a_config_with_a_dropped_setting(check, tmp_path):
    (tmp_path / "sft.yaml").write_text("model_name_or_path: a/b\ndataset_name: c\nmax_seq_length: 512\noutput_dir: o")
    report = check("transformers==4.54.0 trl==0.20.0", command=f"trl sft --config {tmp_path}/sft.yaml")
    (finding,) = errors(report)
    assert fix_changes(finding)[0].startswith("Write max_length in place of max_seq_length in")


@pytest.mark.parametrize(
    ("packages", "code", "advice"),
    [
        ("trl==0.20.0", "trl.SFTTrainer(packing=True)", "Move packing= from SFTTrainer to SFTConfig"),
        ("trl==0.20.0", "trl.SFTTrainer(max_seq_length=8)", "Pass max_length= to SFTConfig"),
        ("trl==0.9.6", "trl.SFTTrainer(processing_class=1)", "Upgrade trl to 0.12.0"),
        ("trl==1.0.0", "from trl import ORPOTrainer", "Use trl.experimental.orpo.ORPOTrainer"),
        ("transformers==5.0.0", "Auto.from_pretrained('a', load_in_4bit=True)", "Write quantization_config="),
        ("transformers==4.51.3", "Auto.from_pretrained('a', dtype='auto')", "Upgrade transformers to 4.56.0"),
        ("transformers==5.0.0", "class Mine(Trainer): pass\nMine(tokenizer=1)", "Write processing_class="),
        ("transformers==4.30.2", "import inspect\ninspect.signature(transformers.TrainingArguments.__init__)", None),
        ("transformers==5.0.0", "if not transformers.__version__.startswith('5'):\n Trainer(tokenizer=1)", None),
        ("transformers==5.0.0", "NEW = transformers.__version__[0] == '5'\nif not NEW:\n Trainer(tokenizer=1)", None),
        ("transformers==4.51.3 torch==2.1.2", "", None),  # its stubs omit a dtype that it has
    ],
)  # fmt: skip
def test_what_scripts_really_do(check, script, packages, code, advice):
    text = "import transformers, trl\nfrom transformers import AutoModel as Auto, Trainer\nTrainer()\n" + code
    report = check(packages, job=script(text=text), set="peft=lora")
    summaries = [finding.fixes[0].summary for finding in report.findings if finding.severity != "info"]
    if advice is None:
        assert summaries == []
    else:
        assert [summary[: len(advice)] for summary in summaries] == [advice]


def test_a_reply_that_cannot_reproduce_does_not_erase_the_first_post(tmp_path):
    thread = "- `transformers` version: 5.0.0\npeft==0.17.1\n\nI can't reproduce this. My env:\n"
    thread += "- `transformers` version: 4.57.1"
    (tmp_path / "thread").write_text(thread)
    assert errors(envdoctor.check(from_=tmp_path / "thread"))[0].id == "name-missing"


@pytest.mark.slow
def test_installed_source_the_record_and_a_real_run_agree_on_one_finding():
    python = stack(*pins("5.0.0", "0.17.1", "1.12.0"))
    (read,), (run,) = errors(envdoctor.check(python=python, no_probes=True)), errors(envdoctor.check(python=python))
    assert read.title == run.title == "peft 0.17.1 imports HybridCache from transformers, which dropped it in 5.0.0"
    assert (read.certainty, run.certainty) == ("known", "confirmed")
