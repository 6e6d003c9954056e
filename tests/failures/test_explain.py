# ruff: noqa: E501 - messages are kept whole
"""envdoctor explain: from a log to its cause and fix."""

import json
import subprocess
import sys

import pytest

import envdoctor
from envdoctor.failures import explainers
from envdoctor.model.finding import Finding, Fix
from tests.support.cli import finding, refusal, run

UNSCALE = "ValueError: Attempting to unscale FP16 gradients."
SHARDING = "RuntimeError: Only Tensors of floating point and complex dtype can require gradients"
# Rules about made-up messages, so that the shipped ones play no part.
RULES = {
    "old-peft": ('[when]\npackages = { peft = "<0.5" }', "the flux is jammed", ['install = ["peft>=0.5"]']),
    "new-trl": ('[when]\npackages = { trl = ">=0.9" }', "the flux is jammed", ['install = ["trl<0.9"]']),
    "own-fault": ("", "your gizmo is upside down", [""]),
    "gizmo-package": ('[when]\npackages = { trl = "<0.3" }', "gizmo", ['install = ["trl>=0.3"]']),
    "wrapper": ("", "the loader gave up on this module", [""]),
    "vague": ("", "device-side assert of the gadget kind", [""]),
    "behind": ("", "Assertion `gadget < 3` failed", [""]),
    "two-fixes": ("", "the sprocket slipped", ['install = ["peft>=0.5"]', 'install = ["trl>=0.9"]']),
    "nan-in-zork": ('[when]\npackages = { zork = "<2" }', "loss is nan", ['install = ["zork>=2"]']),
    "unpack-in-zork": ('[when]\npackages = { zork = "<2" }', "too many values to unpack", ['install = ["zork>=2"]']),
    "eager-a": ('[when]\npackages = { zork = "<2" }', "the cog squeaks", ['set = { attention = "eager" }']),
    "eager-b": ('[when]\npackages = { zork = "<3" }', "the cog squeaks", ['set = { attention = "eager" }']),
    "sdpa": ('[when]\npackages = { zork = "<4" }', "the cog squeaks", ['set = { attention = "sdpa" }']),
    "only-warned": ("", "the widget sleeps", [""]),
}


@pytest.fixture
def explain(tmp_path):
    (tmp_path / "rules").mkdir()
    for name, (when, message, fixes) in RULES.items():
        head = (
            'schema = 1\ntitle = "t"\nseverity = "error"\nbasis = "reported"\nexplanation = "e"\nneeds_symptom = true'
        )
        fix_tables = "".join(f'[[fix]]\nsummary = "{name}"\n{fix}\n' for fix in fixes)
        (tmp_path / "rules" / f"{name}.toml").write_text(
            f'{head}\n{when}\n[[symptom]]\nmessage = "{message}"\n{fix_tables}'
        )

    def explain(log, paste=None, **options):
        (tmp_path / "log").write_text(log)
        if paste is not None:
            (tmp_path / "paste").write_text(paste)
            options["from_"] = tmp_path / "paste"
        return envdoctor.explain(tmp_path / "log", rules=tmp_path / "rules", **options)

    return explain


def causes(answer):
    return [(found.id, found.certainty) for found in answer.findings]


def ids_in(answer):
    return [found.id for found in answer.findings]


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        ("", [("new-trl", "likely"), ("old-peft", "likely")]),
        ("peft==0.4.0", [("old-peft", "confirmed")]),
        ("trl==0.8.0", [("old-peft", "likely")]),
        ("peft==0.5.0\ntrl==0.8.0", [("unexplained-failure", "confirmed")]),
    ],
)
def test_versions_narrow_a_match_or_rule_it_out(explain, versions, expected):
    assert causes(explain("KeyError: the flux is jammed", versions)) == expected
    assert causes(explain(f"{versions}\nKeyError: the flux is jammed")) == expected
    assert causes(explain(f"KeyError: the flux is jammed\n{versions}")) == expected


def test_without_versions_it_says_what_would_settle_it_and_follows_the_frames(explain):
    first = explain('  File "/e/site-packages/peft/a.py", line 1, in f\nKeyError: the flux is jammed').findings[0]
    assert (first.id, first.condition) == ("old-peft", "peft is <0.5")


def test_from_wins_over_the_log(explain):
    answer = explain("peft==0.4.0\ntrl==0.8.0\nKeyError: the flux is jammed", "peft==0.6.0")
    assert answer.environment.packages == {"peft": "0.6.0", "trl": "0.8.0"}


def test_the_users_own_fault_blames_no_package(explain):
    assert causes(explain("ValueError: your gizmo is upside down")) == [("own-fault", "confirmed")]


def test_the_root_comes_before_its_wrapper(explain):
    log = "KeyError: the sprocket slipped\nThe above exception was the direct cause of the following exception:\n"
    assert explain(log + "OSError: the loader gave up on this module").findings[0].id == "two-fixes"


def test_a_specific_line_comes_before_a_vague_exception(explain):
    vague = "RuntimeError: device-side assert of the gadget kind"
    assert explain(vague).findings[0].id == "vague"
    assert explain(f"a.cu:1: Assertion `gadget < 3` failed.\n{vague}").findings[0].id == "behind"


def test_a_warning_is_explained_alone_but_is_not_blamed_for_an_exception(explain):
    warning = "x.py:1: UserWarning: the widget sleeps\n"
    assert explain(warning).findings[0].id == "only-warned"
    assert causes(explain(warning + "KeyError: 'zork'")) == [("unexplained-failure", "confirmed")]


def test_a_fix_that_is_installed_is_not_offered(explain):
    log = "KeyError: the sprocket slipped"
    assert [fix.install[0][:3] for fix in explain(log, "peft==0.6.0").findings[0].fixes] == ["trl"]
    assert explain(log, "peft==0.6.0\ntrl==0.9.0").findings[0].id == "unexplained-failure"


def test_the_explanation_comes_before_what_the_versions_alone_say(explain):
    job = {"quantization": "4bit", "distributed": "fsdp"}
    versions = "bitsandbytes==0.41.1\ntransformers==4.42.4"
    ids = ids_in(explain("Killed", versions, set=job))
    assert ids[0] == "killed-by-sigkill"
    assert "bitsandbytes-fsdp-4bit" in ids
    ids = ids_in(explain(SHARDING, versions, set=job))
    assert ids[0] == "bitsandbytes-fsdp-4bit"
    assert "bitsandbytes-fsdp-4bit" not in ids[1:]


def test_a_traceback_that_training_survived_is_only_a_warning(explain):
    traceback, step = '  File "t.py", line 1, in f\nKeyError: 3\n', "{'loss': 1.0}\n"
    assert explain(traceback + f" 10%|#  | 1/10 [00:01<00:09]\n{step}" * 3).verdict == "warnings"
    assert explain(traceback + step * 3).verdict == "broken"  # buffered output, flushed as Python exits


def test_a_common_symptom_blames_a_package_only_with_its_version(explain):
    assert explain("{'loss': nan}").findings[0].id == "loss-not-finite"
    assert explain("{'loss': nan}", "zork==1.0").findings[0].id == "nan-in-zork"


@pytest.mark.parametrize(
    "launch",
    [
        "(env) me@host:~$ CUDA_VISIBLE_DEVICES=0,1 torchrun --nproc_per_node 2 train.py \\\n  --bf16 --load_in_4bit",
        "subprocess.CalledProcessError: Command '['/e/python', 'train.py', '--bf16', '--load_in_4bit']' returned 1.",
    ],
)
def test_the_launch_line_gives_job_facts_and_its_files_are_not_read(explain, launch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text("from peft import LoraConfig\nLoraConfig()")
    job = explain(f"{launch}\n\n\n\n{UNSCALE}", set={"precision": "fp16"}).job
    assert (job["quantization"], job["precision"]) == ("4bit", "fp16")
    assert "peft" not in job


def test_a_narrow_rule_with_a_common_symptom_needs_a_fact(explain):
    unpack = "ValueError: too many values to unpack (expected 2)"
    assert causes(explain(unpack)) == [("unexplained-failure", "confirmed")]
    assert causes(explain(unpack, "zork==1.0"))[0] == ("unpack-in-zork", "confirmed")
    assert causes(explain("{'loss': nan}")) == [("loss-not-finite", "likely")]


@pytest.mark.parametrize(
    ("log", "versions", "expected"),
    [
        ("the gears went round and round", "", ("unexplained-failure", "confirmed")),
        ("mixed torch.Tensor and DTensor", "transformers==5.0.0", ("dtensor-beside-plain-tensor", "likely")),
        ("ImportError: cannot import name 'log'", "deepspeed==0.14.0\ntorch==2.4.0a0", ("deepspeed-elastic-imports", "likely")),
        ("optimizer got an Empty Parameter-List!", "", ("nothing-to-optimize", "likely")),
        ("name \u2018PeftModel\u2019 is not defined", "trl==0.5.0", ("trl-needs-undeclared-peft", "likely")),
        ("ValueError: optimizer got a gear list", "", ("unexplained-failure", "confirmed")),
    ],
)  # fmt: skip
def test_a_message_as_people_quote_it(explain, log, versions, expected):
    assert causes(explain(log, versions or None))[0] == expected


def test_a_cut_traceback_is_explained_only_by_a_rule_that_applies_in_full(explain):
    error = ", line 1, in f\nTypeError: argument of type 'NoneType' is not iterable"
    cut, own = f'  File "/e/site-packages/transformers/a.py"{error}', f'  File "train.py"{error}'
    assert causes(explain(cut, "transformers==4.52.4\ntorch==2.4.0"))[0] == ("parallel-styles-unset", "likely")
    assert causes(explain(cut, "transformers==4.52.4"))[0][0] == "unexplained-failure"
    assert causes(explain(own, "transformers==4.52.4\ntorch==2.4.0"))[0][0] == "unexplained-failure"


def test_an_error_in_the_versions_leads_an_unknown_failure_unless_that_is_in_the_users_code(explain):
    versions, error = "pandas==2.1.4\ndatasets==3.0.0\nnumpy==2.0.0", ", line 1, in f\nKeyError: 'zork'"
    in_library = explain(f'  File "/e/site-packages/pandas/a.py"{error}', versions)
    first, second, *_ = causes(in_library)
    assert first in (("built-for-numpy-1", "likely"), ("pandas-built-for-numpy-1", "likely"))
    assert second == ("unexplained-failure", "confirmed")
    assert explain(f'  File "train.py"{error}', versions).findings[0].id == "unexplained-failure"


HIDDEN = "ModuleNotFoundError: Could not import module 'Trainer'. Are this object's requirements defined correctly?"
COMPILER = "torch._dynamo.exc.BackendCompilerFailed: backend='inductor' raised:\n"
NO_MPI = "ModuleNotFoundError: No module named 'mpi4py'"


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (HIDDEN, "lazy-import-hides-cause"),
        (f"{COMPILER}AssertionError", "compile-backend-failed"),
        ("torch._inductor.exc.InductorError: KeyError: 'op3'", "compile-backend-failed"),
        (f"{COMPILER}RuntimeError: Failed to find C compiler. Please specify via CC environment variable.", "triton-no-c-compiler"),
        ("huggingface_hub.errors.HfHubHTTPError: (Request ID: 1)\n\n429 Too Many Requests: you have reached your 'api' rate limit.", "hub-rate-limit"),
        ("429 Client Error: Too Many Requests for url: https://huggingface.co/api/models/gpt2", "hub-rate-limit"),
        (NO_MPI, "mpi4py-missing"),
        (f'  File "/e/site-packages/deepspeed/comm/comm.py", line 1, in mpi_discovery\n{NO_MPI}', "deepspeed-without-launcher"),
        ("ValueError: FlatParameter requires uniform dtype but got torch.float16 and torch.float32", "fsdp-mixed-parameter-types"),
    ],
)  # fmt: skip
def test_a_bare_message_gets_a_cause_and_a_fix(explain, log, expected):
    first = explain(log).findings[0]
    assert first.id == expected
    assert first.fixes


def test_a_hidden_cause_gives_way_to_the_real_one_and_to_the_versions(explain):
    start = 'Traceback (most recent call last):\n  File "/e/site-packages/zork/a.py", line 1, in f\n'
    separator = "\n\nThe above exception was the direct cause of the following exception:\n\n"
    first = explain(f"{start}RuntimeError: grue{separator}{start}{HIDDEN}").findings[0]
    assert (first.id, first.title) == ("unexplained-failure", "RuntimeError: grue")
    found = causes(explain(HIDDEN, "torch==2.6.0\ntorchvision==0.19.0"))
    assert found[:2] == [("built-for-another-torch", "likely"), ("lazy-import-hides-cause", "likely")]


def test_the_error_that_a_compiler_quotes_is_matched_by_its_own_type(explain):
    found = causes(explain(f"{COMPILER}RuntimeError: {{'id': 0}} already in registry", "deepspeed==0.9.2"))
    assert found[0] == ("zero-3-parameter-fetched-twice", "confirmed")


def test_the_jobs_framework_stands_in_for_a_missing_traceback(explain):
    assert causes(explain("KeyError: 'instruction'"))[0][0] == "unexplained-failure"
    assert causes(explain("KeyError: 'instruction'", set={"framework": "axolotl"}))[0][0] == "unexplained-failure"
    found = causes(explain("KeyError: 'instruction'", set={"framework": "llamafactory"}))
    assert found[0] == ("llamafactory-dataset-format", "likely")


def test_paths_give_the_python_and_the_platform(explain):
    frame = '  File "{}/site-packages/peft/a.py", line 1, in f\nKeyError: 1'
    assert explain(frame.format("/nowhere/lib/python3.9")).environment.python == "3.9"
    assert explain(frame.format("C:\\venv\\Lib")).environment.platform == "windows"


def test_the_live_environment_is_added_only_for_its_own_tracebacks(explain):
    code = "import packaging.version; packaging.version.Version('zork')"
    log = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "torch" in explain(log).environment.packages
    assert explain(log.replace(sys.prefix, "/elsewhere")).environment.packages == {}
    assert explain(log, "peft==0.6.0").environment.packages == {"peft": "0.6.0"}
    assert "torch" in explain("KeyError: 1", python=sys.executable).environment.packages


def test_an_unknown_failure_shows_its_root_and_offers_a_report():
    done = run("explain", "-", "--format", "json", "--", "python", "t.py", "--fp16", stdin="ZorkError: grue")
    answer = json.loads(done.stdout)
    found = finding(answer, "unexplained-failure")
    assert done.returncode == 1
    assert answer["job"]["precision"] == "fp16"
    assert found["fixes"] == []
    assert "envdoctor report" in found["explanation"]
    assert "ZorkError: [bold]grue\\x07" in run("explain", "-", stdin="ZorkError: [bold]grue\x1b[2J\x07").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-"], "no failure was found in standard input"),
        (["gone.log"], "cannot read gone.log"),
        (["-", "--from", "-"], "only once"),
    ],
)
def test_refusals(arguments, message):
    assert message in refusal("explain", *arguments, stdin="{'loss': 1.0}")


@pytest.mark.parametrize(
    ("paste", "wanted"),
    [
        ("transformers==4.40.1", "transformers>4.40.1"),
        ("transformers==4.40.*", "transformers>=4.41"),
        ("transformers @ git+https://github.com/huggingface/transformers@abc123", "transformers"),
    ],
)
def test_an_unrecorded_model_type_asks_for_a_newer_transformers(explain, paste, wanted):
    log = "ValueError: The checkpoint has model type `zork` but Transformers does not recognize this architecture."
    assert explain(log, paste).findings[0].fixes[0].install == (wanted,)


def test_a_crash_while_explaining_leaves_the_rules_and_the_failure(explain, monkeypatch):
    monkeypatch.setattr(explainers, "EXPLAINERS", (lambda *_: 1 / 0,))
    assert causes(explain("KeyError: the flux is jammed", "peft==0.4.0")) == [("old-peft", "confirmed")]
    answer = explain("KeyError: nothing knows this")
    assert (answer.verdict, answer.findings[0].title) == ("broken", "KeyError: nothing knows this")
    assert "crashed" in answer.findings[0].explanation
    assert "ZeroDivisionError" in answer.findings[0].evidence[0]


def test_an_alternative_with_the_same_fix_is_dropped_however_it_is_worded(explain):
    assert ids_in(explain("KeyError: the cog squeaks")) == ["eager-a", "sdpa"]


@pytest.mark.parametrize(
    ("requirement", "first"),
    [
        ("zork>=2", "computed"),
        ("zork<2", "computed"),
        ("zork>2", "new-trl"),
        ("zork; python_version < '4'", "new-trl"),
    ],
)
def test_a_computed_guess_leads_the_rules_only_if_its_fix_names_a_release(explain, monkeypatch, requirement, first):
    fixes = (Fix("f", install=(requirement,)),)
    guess = Finding(id="computed", severity="error", certainty="likely", title="t", explanation="e", fixes=fixes)
    monkeypatch.setattr(explainers, "EXPLAINERS", (lambda *_: guess,))
    assert ids_in(explain("KeyError: the flux is jammed"))[0] == first
