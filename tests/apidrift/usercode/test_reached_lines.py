"""A script's use of a dropped name is an error only where its line is sure to run. Python itself is the judge."""

import json
import os
import subprocess
import sys

import pytest

import envdoctor
from tests.support.apidrift import with_id

STACK = "torch==2.9.0\ntransformers==5.0.0\naccelerate==1.12.0\npeft==0.18.1\ntrl==0.26.2\n"
GONE = "from transformers import AdamW"
OPTIONS = "import argparse\np = argparse.ArgumentParser()\np.add_argument('--dry', action='store_true')\n"
OPTIONS += "args = p.parse_args()\n"

# Each fails when it is run.
REACHED = {
    "at the top": GONE,
    "after the training": f"class Trainer:\n def train(self): pass\ntrainer = Trainer()\ntrainer.train()\n{GONE}",
    "in main": f"def main():\n {GONE}\nif __name__ == '__main__':\n main()",
    "in main, for its status": f"import sys\ndef main():\n {GONE}\nsys.exit(main())",
    "in main, raised": f"def main():\n {GONE}\nraise SystemExit(main())",
    "in a method": f"class Job:\n def run(self):\n  {GONE}\nJob().run()",
    "in a counted loop": f"for epoch in range(3):\n {GONE}",
    "in a loop over a named list": f"SEEDS = [1, 2]\nfor seed in SEEDS:\n {GONE}",
    "after a loop": f"for item in []:\n pass\n{GONE}",
    "after a check of the input": f"import sys\nif len(sys.argv) > 5:\n sys.exit('too many')\n{GONE}",
    "after a raise": f"import sys\nif len(sys.argv) > 5:\n raise ValueError\n{GONE}",
    "after a switch that is off": f"{OPTIONS}def main():\n if args.dry:\n  return\n {GONE}\nmain()",
    "under a try for another error": f"try:\n {GONE}\nexcept OSError:\n pass",
    "under a constant": f"NEW = False\nif not NEW:\n {GONE}",
}
# Each exits normally when it is run with --dry, and with FAST=0.
UNPROVEN = {
    "in a function that nothing calls": f"def unused():\n {GONE}",
    "under a condition": f"import sys\nif len(sys.argv) > 5:\n {GONE}",
    "after a switch that is given": f"{OPTIONS}def main():\n if args.dry:\n  return\n {GONE}\nmain()",
    "after an early return": f"import os\ndef main():\n if os.path.exists('.'):\n  return\n {GONE}\nmain()",
    "after an exit": f"import sys\nif len(sys.argv) > 1:\n sys.exit(0)\n{GONE}",
    "after a plain exit": f"import sys\nif len(sys.argv) > 1:\n raise SystemExit\n{GONE}",
    "after a continue": f"for step in range(2):\n if step < len('abc'):\n  continue\n {GONE}",
    "after a return in a loop": f"def main():\n for item in 'ab':\n  return\n {GONE}\nmain()",
    "after a return in a match": f"def main(x):\n match x:\n  case 1:\n   return\n {GONE}\nmain(1)",
    "in a match": f"match len('a'):\n case 2:\n  {GONE}",
    "in a loop over files": f"import glob\nfor path in glob.glob('checkpoint-*'):\n {GONE}",
    "in a loop over a list that is emptied": f"SEEDS = [1]\nSEEDS.clear()\nfor seed in SEEDS:\n {GONE}",
    "in a while": f"import os\nwhile os.path.exists('lock'):\n {GONE}",
    "in a generator": f"def rows():\n {GONE}\n yield\nrows()",
    "in a coroutine": f"async def serve():\n {GONE}\nserve().close()",
    "in a function that runs elsewhere": f"def remote(f):\n return print\n@remote\ndef main():\n {GONE}\nmain()",
    "in a later function of the same name": f"def f():\n pass\nf()\ndef f():\n {GONE}",
    "under a variable": f"import os\nif os.getenv('FAST', '1') == '1':\n {GONE}",
    "under a global": f"OLD = True\ndef detect():\n global OLD\n OLD = False\ndetect()\nif OLD:\n {GONE}",
    "for want of an own module": f"try:\n import helpers\nexcept ImportError:\n {GONE}",
}
# These exit normally too, and leave no doubt.
HARMLESS = {
    "under a try": f"try:\n {GONE}\nexcept ImportError:\n pass",
    "after the end": f"import sys\nsys.exit()\n{GONE}",
    "put back": f"import transformers\ntransformers.AdamW = object\n{GONE}",
    "put back by name": f"import transformers\nsetattr(transformers, 'AdamW', object)\n{GONE}",
    "put back by an own module": "import helpers\nfrom transformers import HybridCache",
    "a module put back": "import sys, os\nsys.modules['transformers.deepspeed'] = os\nimport transformers.deepspeed",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "freeze.txt").write_text(STACK)
    (tmp_path / "helpers.py").write_text("import transformers\ntransformers.HybridCache = object")
    (tmp_path / "site" / "transformers").mkdir(parents=True)
    (tmp_path / "site" / "transformers" / "__init__.py").touch()
    return tmp_path


def freeze_of_torch_alone():
    listed = ["filelock", "typing-extensions", "sympy", "networkx", "jinja2", "fsspec", "mpmath", "markupsafe"]
    return "torch==2.9.0\n" + "\n".join(f"{name}==2.0" for name in listed)


def found(command=(), **options):
    report = envdoctor.check(from_="freeze.txt", command=command, **options)
    findings = with_id(report, "name-missing", "keyword-unknown", "dependency-missing")
    return [finding for finding in findings if finding.severity != "info"]


def severities(command=(), **options):
    return [finding.severity for finding in found(command, **options)]


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        *((case, ["error"]) for case in REACHED),
        *((case, ["warning"]) for case in UNPROVEN),
        *((case, []) for case in HARMLESS),
    ],
)
def test_an_error_means_that_python_stops_there(project, case, expected):
    (project / "train.py").write_text((REACHED | UNPROVEN | HARMLESS)[case])
    arguments = ["train.py"] if case in REACHED else ["train.py", "--dry"]
    variables = {**os.environ, "PYTHONPATH": "site", "FAST": "0"}
    done = subprocess.run([sys.executable, "-S", *arguments], env=variables, capture_output=True, text=True)
    assert done.returncode == (1 if case in REACHED else 0), done.stderr
    assert severities(["python", *arguments]) == expected


@pytest.mark.parametrize("runner", ["fire.Fire", "typer.run", "torch.multiprocessing.spawn"])
def test_a_function_that_is_handed_to_a_runner_is_called(project, runner):
    (project / "train.py").write_text(f"import fire, typer, torch\ndef main():\n {GONE}\n{runner}(main)")
    assert severities(job="train.py") == ["error"]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("print(options)", ["error"]),
        ("def adapt(given):\n given.pop('evaluation_strategy')\nadapt(options)", ["warning"]),
        ("def adapt():\n del options['evaluation_strategy']\nadapt()", []),
        ("TrainingArguments.__init__ = print", []),
    ],
)
def test_keywords_that_the_script_may_take_out(project, code, expected):
    text = "from transformers import TrainingArguments\noptions = dict(evaluation_strategy='no')\n"
    (project / "train.py").write_text(f"{text}{code}\nTrainingArguments(**options)")
    assert severities(job="train.py") == expected


def test_an_annotation_does_not_prove_the_class(project):
    (project / "freeze.txt").write_text("torch==2.5.0\naccelerate==1.0.0")
    text = "from accelerate import Accelerator\ndef f(engine: Accelerator):\n engine.use_fp16\nf(1)"
    (project / "train.py").write_text(text)
    assert severities(job="train.py") == ["warning"]


def test_a_scripts_accelerator_option_is_not_accelerates_class(project):
    (project / "freeze.txt").write_text("Python version: 3.11\n" + STACK)
    (project / "train.py").write_text("import sys\nargs = sys.flags\nargs.accelerator.use_fp16")
    assert severities(job="train.py") == []


TRAINS = "from transformers import Trainer\nt = Trainer()\nt.train()"


def notebook(path, *cells):
    listed = [
        {"cell_type": "markdown", "source": "# Title"},
        *({"cell_type": "code", "source": source} for source in cells),
    ]
    path.write_text(json.dumps({"nbformat": 4, "cells": listed}))
    return path.name


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([GONE, TRAINS], "error"),
        ([f"{TRAINS}\n{GONE}"], "error"),
        (["model.train()", "encoder.fit(labels)", GONE, TRAINS], "error"),
        (["def fit():\n loss.backward()", GONE, "fit()"], "error"),
        ([TRAINS, GONE], "warning"),
        (["def step():\n loss.backward()\ndef epoch():\n step()", "epoch()", GONE], "warning"),
        (["for batch in loader:\n loss.backward()", GONE], "warning"),
        (["!pip install 'transformers<4.50'", GONE, TRAINS], "warning"),
        (["%pip install -q -U transformers", GONE, TRAINS], "warning"),
        (["import os\nos.system('pip install -r requirements.txt')", GONE, TRAINS], "warning"),
        (["!pip install transformers peft==0.18.1", GONE, TRAINS], "error"),
    ],
)
def test_a_notebooks_cells(project, cells, expected):
    assert severities(job=notebook(project / "a.ipynb", *cells)) == [expected]


@pytest.mark.parametrize(("first", "verdict"), [("!pip install -q bitsandbytes", "incomplete"), ("", "broken")])
def test_a_package_that_the_notebook_installs_is_not_missing(project, first, verdict):
    (project / "freeze.txt").write_text(freeze_of_torch_alone())
    cells = first, "import bitsandbytes"
    assert envdoctor.check(from_="freeze.txt", job=notebook(project / "a.ipynb", *cells)).verdict == verdict


def test_a_notebooks_line_is_given_by_its_cell(project):
    (finding,) = found(job=notebook(project / "a.ipynb", "import os\nimport sys", f"import re\n{GONE}", TRAINS))
    assert "at a.ipynb, cell 3, line 2" in finding.evidence


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import unsloth\nfrom transformers.utils import LossKwargs", ["warning"]),
        ("from transformers.utils import LossKwargs\nimport unsloth", ["error"]),
        (f"import unsloth\n{GONE}", ["error"]),
        ("import unsloth, trl\ntrl.SFTTrainer(tokenizer=1, max_seq_length=8)", []),
        ("import unsloth, transformers\ntransformers.Trainer(tokenizer=1)", ["warning"]),
        ("import unsloth, transformers\ntransformers.TrainingArguments(evaluation_strategy='no')", ["error"]),
    ],
)
def test_what_unsloth_may_put_back_is_no_error(project, code, expected):
    (project / "train.py").write_text(code)
    assert severities(job="train.py") == expected


@pytest.mark.parametrize(("first", "expected"), [("import unsloth", "warning"), ("import os", "error")])
def test_unsloth_may_patch_an_incompatibility_between_libraries(project, first, expected):
    (project / "freeze.txt").write_text(STACK.replace("0.18.1", "0.17.1"))
    (project / "train.py").write_text(f"{first}\nimport peft")
    assert severities(job="train.py") == [expected]


def test_a_name_that_the_script_puts_back_for_a_library(project):
    (project / "freeze.txt").write_text(STACK.replace("0.18.1", "0.17.1"))
    (project / "train.py").write_text("import helpers\nimport peft")
    assert severities(job="train.py") == []


@pytest.mark.parametrize(
    ("file", "first", "expected"),
    [
        ("datasets.py", "", []),
        ("datasets/__init__.py", "", []),
        ("datasets/loading.py", "", ["error"]),  # a folder without __init__.py loses to the installed package
        ("other.py", "import sys\nsys.path.insert(0, 'vendor/datasets/src')", []),
        ("other.py", "", ["error"]),
    ],
)
def test_an_own_module_with_a_librarys_name_is_not_that_library(project, file, first, expected):
    (project / "freeze.txt").write_text(f"{STACK}datasets==4.0.0")
    (project / file).parent.mkdir(exist_ok=True)
    (project / file).write_text("def load_metric(): pass")
    (project / "train.py").write_text(f"{first}\nfrom datasets import load_metric")
    assert severities(job="train.py") == expected


@pytest.mark.parametrize(
    "addition",
    [
        "sys.path.insert(0, 'src')",
        "sys.path.insert(0, str(Path(__file__).resolve().parent / 'src'))",
        "HERE = os.path.dirname(os.path.abspath(__file__))\nsys.path.insert(0, os.path.join(HERE, 'src'))",
        "sys.path = [f'{os.getcwd()}/src'] + sys.path",
        "sys.path.append('src')",
        "sys.path.insert(0, 'transformers-course/utils')",
        "sys.path.append('/home/me/transformers/utils')",
    ],
)
def test_a_copy_on_sys_path_counts_where_python_takes_it(project, addition):
    (project / "src" / "transformers").mkdir(parents=True)
    (project / "src" / "transformers" / "__init__.py").write_text("AdamW = object")
    (project / "train.py").write_text(f"import os, sys\nfrom pathlib import Path\n{addition}\n{GONE}")
    variables = {**os.environ, "PYTHONPATH": "site"}
    done = subprocess.run([sys.executable, "-S", "train.py"], env=variables, capture_output=True)
    assert severities(["python", "train.py"]) == (["error"] if done.returncode else [])


@pytest.mark.parametrize(("name", "expected"), [("fused_rope", []), ("get_kernel", ["error"])])
def test_a_name_that_the_absent_library_never_had_is_of_an_own_module(project, name, expected):
    (project / "freeze.txt").write_text(freeze_of_torch_alone())
    (project / "train.py").write_text(f"from kernels import {name}")
    assert severities(job="train.py") == expected
