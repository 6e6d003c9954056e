"""A verdict claims only what was checked, names what was ignored, and does not improve by being read back."""

import json

import pytest

import envdoctor
from tests.support.cli import finding, problems, report, run

STACK = "Python version: 3.11\ntransformers==5.0.0\npeft==0.17.1\n"
HEALTHY = "Python version: 3.11\ntorch==2.6.0\ntransformers==4.52.4\n"
CRASH = """\
Traceback (most recent call last):
  File "/env/lib/python3.11/site-packages/peft/peft_model.py", line 37, in <module>
ImportError: cannot import name 'HybridCache' from 'transformers'
"""


@pytest.fixture
def project(tmp_path):
    """A folder below a project that ignores the stack's error."""
    (tmp_path / "pyproject.toml").write_text('[tool.envdoctor]\nignore = ["name-missing"]\n')
    (below := tmp_path / "below").mkdir()
    for name, text in {"stack.txt": STACK, "healthy.txt": HEALTHY, "job.log": CRASH}.items():
        (below / name).write_text(text)
    return below


def last_line(*arguments, **options):
    return run(*arguments, **options).stdout.splitlines()[-1]


def test_ready_says_what_was_not_run():
    assert last_line("--from", "-", stdin=HEALTHY) == (
        "ready: no known problem in the versions given; other packages were not checked. "
        "No probe was run; your code and data were not run."
    )


@pytest.mark.parametrize(
    "command",
    [
        "check --from stack.txt",
        "fix --from stack.txt",
        "explain job.log --from stack.txt",
        "diff stack.txt healthy.txt",
    ],
)
def test_an_ignored_finding_is_named_with_its_file(project, command):
    line = last_line(*command.split(), cwd=project)
    assert line.endswith(f"Ignored: name-missing (error), by {project.parent / 'pyproject.toml'}.")


@pytest.mark.parametrize("command", ["report --from stack.txt", "check --from stack.txt --format markdown"])
def test_markdown_names_it_too(project, command):
    headline = run(*command.split(), cwd=project).stdout.splitlines()[0]
    assert "name-missing" in headline
    assert "pyproject.toml" in headline


def test_json_and_python_name_it(tmp_path):
    (tmp_path / "stack.txt").write_text(STACK)
    answer = report("--from", tmp_path / "stack.txt", "--ignore", "name-missing")
    assert answer["ignored"] == [{"id": "name-missing", "severity": "error", "by": "--ignore"}]
    from_python = envdoctor.check(from_=tmp_path / "stack.txt", ignore="name-missing")
    assert [ignored.id for ignored in from_python.ignored] == ["name-missing"]


@pytest.mark.parametrize("command", ["explain job.log", "report --log job.log"])
def test_a_crash_whose_finding_is_ignored_is_not_ready(project, command):
    answer = report(*command.split(), "--from", "stack.txt", cwd=project)
    assert answer["verdict"] == "incomplete"
    assert "job.log shows a failure, and its finding is ignored: ImportError" in answer["unchecked"][0]


JOBS = {
    "broken": ["--job", "train.py"],
    "incomplete": ["--", "python", "absent.py", "--bf16"],
}
FORMS = {
    "json": ["check", "--format", "json"],
    "markdown": ["check", "--format", "markdown"],
    "text": ["check"],
    "bug report": ["report"],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("verdict", JOBS)
def test_a_report_does_not_read_back_better(tmp_path, verdict, form):
    (tmp_path / "train.py").write_text("from transformers import AdamW, Trainer\nTrainer().train()\n")
    saved = run(*FORMS[form], "--from", "-", *JOBS[verdict], stdin=HEALTHY, cwd=tmp_path).stdout
    again = report("--from", "-", stdin=saved)
    assert again["verdict"] == verdict
    assert problems(again) == ({"name-missing": "error"} if verdict == "broken" else {})


def saved_json(verdict, *findings):
    environment = {"python": "3.11", "packages": {"peft": "0.11.1", "transformers": "4.42.4"}}
    job = {"peft": "lora", "precision": "fp16", "weights_dtype": "fp16"} if len(findings) > 1 else {}
    report = {"schema": 1, "envdoctor": "0.1.0", "verdict": verdict, "environment": environment, "job": job}
    return json.dumps(report | {"findings": findings})


@pytest.mark.parametrize("verdict", ["broken", "warnings", "incomplete", "ready"])
def test_a_verdict_stands_even_without_its_findings(verdict):
    assert report("--from", "-", stdin=saved_json(verdict))["verdict"] == verdict


def test_changed_facts_fix_only_what_rested_on_them():
    from_facts = {"id": "fp16-adapter-gradients", "severity": "error"}
    from_probe = {"id": "unexplained-failure", "severity": "warning", "title": "It hung", "fixes": [{"install": ["x"]}]}
    answer = report("--from", "-", "--set", "weights_dtype=fp32", stdin=saved_json("broken", from_facts, from_probe))
    assert problems(answer) == {"unexplained-failure": "warning"}
    assert finding(answer, "unexplained-failure")["fixes"] == []


@pytest.mark.parametrize("form", FORMS)
def test_what_a_report_ignored_is_not_lost(tmp_path, form):
    (tmp_path / "train.py").write_text("from transformers import AdamW\n")
    options = ["--from", "-", "--ignore", "name-missing"]
    saved = run(*FORMS[form], *options, "--job", "train.py", stdin=HEALTHY, cwd=tmp_path).stdout
    assert problems(report("--from", "-", stdin=saved)) == {"name-missing": "error"}
    assert [ignored["id"] for ignored in report(*options, stdin=saved)["ignored"]] == ["name-missing"]


def test_a_plan_does_not_read_back_as_ready(tmp_path):
    (tmp_path / "train.py").write_text("from transformers import TrainingArguments\nTrainingArguments(lerning_rate=1)")
    saved = run("fix", "--from", "-", "--job", "train.py", stdin=HEALTHY, cwd=tmp_path).stdout
    answer = report("--from", "-", stdin=saved)
    assert problems(answer) == {"keyword-unknown": "error"}
    assert "a plan of `envdoctor fix`" in "\n".join(answer["unchecked"])


def test_a_second_report_in_a_thread_is_named():
    answer = report("--from", "-", stdin=f"Mine:\n{saved_json('ready')}\nAnd mine:\n{saved_json('broken')}")
    assert answer["unchecked"] == ["standard input holds several reports, and only the first was read"]


FREEZE = "torch==2.6.0\ntransformers==4.52.4\naccelerate==1.7.0\n" + "".join(
    f"{name}==99.0\n" for name in ("filelock", "typing-extensions", "sympy", "networkx", "jinja2")
)


@pytest.mark.parametrize(
    ("line", "gap"),
    [
        ("I read somewhere that peft is at 0.17.0 now.", None),
        ("peft=>0.17.0", "line 9 mentions peft 0.17.0"),
        ("peft @ git+https://github.com/huggingface/peft@v0.17.0", "version of peft is not given"),
        ("peft @ file:///tmp/peft", "version of peft is not given"),
        ("peft==${PEFT}", "version of peft is not given"),
        ('Traceback (most recent call last):\n  File "a.py", line 2, in f\n    trl\nNameError: x', "shows a failure"),
    ],
)
def test_a_whole_freeze_is_not_ready_with_a_line_that_was_not_judged(line, gap):
    unchecked = report("--from", "-", stdin=FREEZE + line)["unchecked"]
    if gap is None:
        assert unchecked == []
    else:
        [only_gap] = unchecked
        assert gap in only_gap
