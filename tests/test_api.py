"""`envdoctor.check`, called from Python."""

import pytest

import envdoctor


def test_the_python_function(venv, capfd):
    venv.add_torch("2.3.1+cpu").add("peft", "0.11.1")
    facts = {"precision": "fp16", "weights_dtype": "fp16", "peft": "lora", "resume": False}
    answer = envdoctor.check(python=venv.folder, set=facts, no_probes=True)
    assert isinstance(answer, envdoctor.Report)
    assert (answer.verdict, answer.exit_status(), answer.job) == ("broken", 1, facts)
    assert answer.findings[0].fixes[0].install == ("peft>=0.12.0",)
    assert capfd.readouterr() == ("", "")
    with pytest.raises(envdoctor.EnvdoctorError, match="Did you mean 'unscale'"):
        envdoctor.check(probe="unscael")
