"""Finding nvcc and the compilers."""

from envdoctor.redaction.redactor import redacted
from tests.support.installs import gather


def test_the_toolkit_in_cuda_home(venv, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "nvcc").write_text("#!/bin/sh\necho 'Cuda compilation tools, release 11.8, V11.8.89'")
    (tmp_path / "bin" / "nvcc").chmod(0o755)
    found = venv.report(CUDA_HOME=tmp_path)["environment"]
    assert (found["nvcc"], found["cuda_home"]) == ("11.8", redacted(str(tmp_path)))


def test_the_compilers_are_looked_for_as_triton_does(venv, compiler, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    assert gather(venv).toolchain.c
    monkeypatch.setenv("CC", "no-such-compiler")
    assert not gather(venv).toolchain.c
