"""A library is missing only if the job has no way to import it."""

import pytest

from tests.support.cli import problems, report
from tests.support.jobs import (
    in_a_folder,  # noqa: F401
    write,
)

CONFIG = "model_name_or_path: m\nfinetuning_type: full\nstage: sft"


@pytest.fixture
def live(venv):
    return venv.add_torch("2.3.1+cpu")


def report_on_freeze(*arguments, packages=()):
    others = [f"{name}==1.0" for name in ("filelock", "fsspec", "jinja2", "mpmath", "networkx", "sympy", *packages)]
    lines = ["markupsafe==2.1.5", "typing_extensions==4.12.2", "torch==2.3.1", *others]
    return report("--from", "-", *arguments, stdin="\n".join(sorted(lines)))


@pytest.mark.parametrize(
    ("source", "arguments", "variables"),
    [
        ("repo/src/llamafactory", ("--job", "repo/src/train.py"), {}),
        ("repo/src/llmtuner", ("--job", "repo/src/train.py"), {}),
        ("repo/src/llamafactory", ("--job", "repo/examples/job.yaml"), {}),
        ("far/llamafactory", ("--job", "job.yaml"), {"PYTHONPATH": "far"}),
        ("far/llamafactory", ("--set", "framework=llamafactory"), {"PYTHONPATH": "far"}),
        ("far/llamafactory", ("--job", "job.sh"), {}),
    ],
)
def test_a_framework_in_a_checkout(live, source, arguments, variables):
    write("job.yaml", CONFIG)
    write("repo/examples/job.yaml", CONFIG)
    write("repo/src/train.py", "print()")
    write("job.sh", "PYTHONPATH=far llamafactory-cli train job.yaml")
    stated = ("--set", "framework=llamafactory", *arguments)
    assert problems(live.report(*stated, **variables))["library-missing"] == "error"
    write(f"{source}/__init__.py", "# the package")
    answer = live.report(*stated, **variables)
    assert "library-missing" not in problems(answer)
    assert "llamafactory is run from a source folder" in "\n".join(answer["unchecked"])


def test_a_library_beside_the_script_and_one_that_is_only_near(live):
    write("repo/examples/t.py", "print()")
    arguments = "--set", "peft=lora", "--job", "repo/examples/t.py"
    write("repo/src/peft/__init__.py", "# not on the path")
    assert problems(live.report(*arguments))["library-missing"] == "error"
    write("repo/examples/peft/__init__.py", "# a copy of the project's own")
    assert "library-missing" not in problems(live.report(*arguments))


def test_a_checkout_that_a_pth_file_names(live, tmp_path):
    write("far/trl/__init__.py", "# the package")
    (live.site / "far.pth").write_text(str(tmp_path / "far"))
    assert "library-missing" not in problems(live.report("--set", "framework=trl"))


@pytest.mark.parametrize(
    ("facts", "packages", "severity"),
    [
        ("framework=llamafactory", (), None),
        ("framework=axolotl", (), None),
        ("framework=torchtune peft=lora quantization=4bit", (), None),
        ("framework=litgpt peft=lora", (), None),
        ("quantization=8bit", ("bitsandbytes-rocm",), None),
        ("framework=unsloth", (), "warning"),
        ("framework=trl", (), "error"),
        ("framework=axolotl peft=lora", (), "error"),
        ("quantization=8bit", (), "error"),
        ("zero_stage=2", (), "error"),
    ],
)
def test_what_a_freeze_lacks(facts, packages, severity):
    answer = report_on_freeze(*(word for fact in facts.split() for word in ("--set", fact)), packages=packages)
    assert answer["environment"]["packages_complete"]
    assert problems(answer).get("library-missing") == severity


def test_a_framework_that_a_freeze_lacks_is_named_as_unchecked():
    answer = report_on_freeze("--set", "framework=axolotl")
    assert answer["verdict"] == "incomplete"
    assert "axolotl is not among the packages" in "\n".join(answer["unchecked"])
