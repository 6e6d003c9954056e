"""What a caller in Python gets: a report that prints, and a check for a stale kernel."""

import importlib.metadata
import sys
import types

import envdoctor
from tests.support.cli import run

BROKEN = "peft==0.17.1\ntransformers==5.0.0\n"


def test_a_report_prints_as_the_command_would(tmp_path):
    (tmp_path / "paste").write_text(BROKEN)
    answer = envdoctor.check(from_=tmp_path / "paste")
    assert isinstance(answer, envdoctor.Report)
    assert str(answer) == run("--from", tmp_path / "paste").stdout.rstrip()


def test_a_kernel_that_has_loaded_another_version_is_told_to_restart(monkeypatch):
    loaded = types.ModuleType("peft")
    monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    monkeypatch.setitem(sys.modules, "peft", loaded)
    loaded.__version__ = importlib.metadata.version("peft")
    assert "restart-needed" not in {found.id for found in envdoctor.check(no_probes=True).findings}
    loaded.__version__ = "0.0.1"
    answer = envdoctor.check(no_probes=True)
    assert (answer.findings[0].id, answer.verdict) == ("restart-needed", "broken")
