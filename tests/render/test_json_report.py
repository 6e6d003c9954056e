"""The JSON report."""

from tests.support.cli import settings

BROKEN = settings(precision="fp16", weights_dtype="fp16", peft="lora")


def test_the_fixed_json_keys(venv):
    venv.add_torch("2.3.1+cpu").add("peft", "0.11.1")
    answer = venv.report(*BROKEN)
    assert answer.keys() >= {"schema", "verdict", "environment", "job", "job_sources", "findings", "probes"}
    assert answer["environment"].keys() >= {"python", "driver", "gpus", "packages", "packages_complete"}
    first = answer["findings"][0]
    assert first.keys() >= {"id", "severity", "certainty", "title", "explanation", "evidence", "fixes", "sources"}
    assert first["fixes"][0].keys() >= {"summary", "install", "remove", "reinstall", "index_url", "set", "env"}
