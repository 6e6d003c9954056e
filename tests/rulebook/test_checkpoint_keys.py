"""The rules on a checkpoint's keys match a model of real size, whose list of missing keys is very long."""

import traceback

import pytest

import envdoctor
from tests.support.cli import report
from tests.support.dry_runs import write


def error_of(in_model, in_checkpoint):
    """torch's message, as the rules' examples have it for two keys."""
    missing, unexpected = (
        ", ".join(f'"{prefix}layers.{layer}.weight"' for layer in range(900)) for prefix in (in_model, in_checkpoint)
    )
    return RuntimeError(
        "Error(s) in loading state_dict for Net:\n"
        f"\tMissing key(s) in state_dict: {missing}. \n\tUnexpected key(s) in state_dict: {unexpected}. "
    )


@pytest.mark.parametrize(
    ("in_model", "in_checkpoint", "cause"),
    [
        ("", "module.", "checkpoint-keys-of-wrapped-model"),
        ("module.", "", "checkpoint-keys-of-wrapped-model"),
        ("", "_orig_mod.", "checkpoint-keys-of-compiled-model"),
        ("module.encoder.", "module.bert.", "unexplained-failure"),
        ("_orig_mod.encoder.", "_orig_mod.bert.", "unexplained-failure"),
    ],
)
def test_in_a_log(tmp_path, in_model, in_checkpoint, cause):
    with pytest.raises(RuntimeError) as raised:
        raise error_of(in_model, in_checkpoint)
    log = write(tmp_path, "job.log", "".join(traceback.format_exception(raised.value)))
    assert envdoctor.explain(log).findings[0].id == cause


def test_in_a_dry_run(venv, tmp_path):
    write(tmp_path, "job.py", f"raise {error_of('', 'module.')!r}")
    answer = report("dry-run", launch=[venv.add_torch("2.6.0+cpu").python, "job.py"], cwd=tmp_path)
    assert answer["findings"][0]["id"] == "checkpoint-keys-of-wrapped-model"
