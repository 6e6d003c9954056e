"""Every reader answers damaged, hostile and oddly saved input with a result or an EnvdoctorError."""

import json
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from envdoctor import EnvdoctorError
from envdoctor.facts import parse_set_options
from envdoctor.failures.log_facts import with_log_facts
from envdoctor.jobs.reader import read_job, with_defaults
from envdoctor.logs.reader import read_log
from envdoctor.model.environment import Environment
from envdoctor.model.job import Job
from envdoctor.pipeline.project import read_project
from envdoctor.rulebook.loader import load_folder
from envdoctor.runtime.files import read_text
from envdoctor.sources.reader import read_pastes
from tests.support.cli import DATA
from tests.support.jobs import write

SCRIPT = """\
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, Trainer, TrainingArguments
shared = {"fp16": True, "fsdp_config": {"version": 2}}
model = AutoModelForCausalLM.from_pretrained("a/b", quantization_config=BitsAndBytesConfig(load_in_4bit=True))
Trainer(model=model, args=TrainingArguments(per_device_train_batch_size=2, **shared)).train()
"""
RULE = """\
schema = 1
title = "Too old"
severity = "error"
basis = "reported"
explanation = "Because."
when = { packages = { peft = "<0.5" }, job = { processes = ">=2" } }
symptom = [{ pattern = "a{1}" }]
fix = [{ summary = "Upgrade", install = ["peft>=0.5"] }]
"""
LOG = """\
$ torchrun --nproc_per_node 2 train.py --bf16
{'loss': 1.5}
Traceback (most recent call last):
  File "/v/lib/python3.10/site-packages/torch/optim.py", line 10, in step
ValueError: can't use "this"
"""
CELLS = [{"cell_type": "code", "source": source} for source in ("!pip install peft", SCRIPT.splitlines(keepends=True))]
MODEL = {"model_type": "gpt2", "n_embd": 8, "n_layer": 2, "n_head": 2, "vocab_size": 9, "torch_dtype": "float16"}


def job_in(path):
    return with_defaults(read_job([path], [], Job(), is_local=False), {"transformers": "4.42.4"})[0].facts


READERS = {
    "job": job_in,
    "from": lambda path: read_pastes([path]).environment.packages,
    "log": lambda path: with_log_facts(read_log(path), Environment(), Job())[1].facts,
    "rules": lambda path: load_folder(str(Path(path).parent)),
    "project": lambda _: read_project().ignore,
}
SAMPLES = {
    "paste.txt": ("from", "torch==2.3.1+cu121\n- GPU type: 2x Tesla T4\nPackage Version\npeft   0.4.0\nI use trl 0.9"),
    "report.json": ("from", (DATA / "report-schema-1.json").read_text()),
    "job.log": ("log", LOG),
    "accelerate.yaml": ("job", (DATA / "fsdp.yaml").read_text()),
    "zero.json": ("job", '{"zero_optimization": {"stage": 3}, "bf16": {"enabled": true}}'),
    "config.json": ("job", json.dumps(MODEL)),
    "train.py": ("job", SCRIPT),
    "train.ipynb": ("job", json.dumps({"cells": CELLS})),
    "job.sh": ("job", '#SBATCH -N 2\nN=4\nsrun torchrun --nnodes $SLURM_NNODES --nproc_per_node "$N" a.py --bf16 1'),
    "rules/too-old.toml": ("rules", RULE),
    "pyproject.toml": ("project", '[tool.envdoctor]\nignore = ["a"]\njob = "job.yaml"\n'),
}
PIECES = [
    *(bytes([byte]) for byte in b"\0\n\t\x1b\xff\"'\\{}[](),:=$#*&-.0"),
    *(b"", b"null", b"1e999", b"-1", b"\\ud800", b"\\u0000", b"\xed\xa0\x80", "\u00b2\u0663".encode()),
    *(b"9" * 30, b"9" * 5000, b"0x" + b"f" * 5000, b"[" * 2000, b'{"a":' * 2000),
]


@pytest.mark.parametrize("name", SAMPLES)
@settings(max_examples=50, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 6), st.sampled_from(PIECES)), max_size=3))
def test_a_damaged_file_is_read_or_refused(name, changes):
    reader, text = SAMPLES[name]
    if not changes:
        assert READERS[reader](write(name, text))
        return
    data = text.encode()
    for place, length, piece in changes:
        start = place % len(data)
        data = data[:start] + piece + data[start + length :]
    Path(write(name, "")).write_bytes(data)
    with suppress(EnvdoctorError):
        READERS[reader](name)


@given(st.lists(st.sampled_from(["parameters", "nodes", "peft", "=", "7", "e99", "B", ".", "\udc80", "\u0663", "\0"])))
def test_any_setting_is_read_or_refused(pieces):
    with suppress(EnvdoctorError):
        assert len(parse_set_options(["".join(pieces)]).facts) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@settings(max_examples=50, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text("ab1={}[]|.\n\x1b é度哎憨筋│✅\uff1a", max_size=60))
def test_text_comes_back_however_untidy_it_looks(encoding, text):
    Path("text").write_bytes(text.encode(encoding))
    assert read_text("text") == text


def test_a_log_that_was_truncated_while_open():
    Path("job.log").write_bytes(b"\0" * 40_001 + LOG.encode())
    assert read_log("job.log").failure.headline == 'ValueError: can\'t use "this"'


def test_curled_quotes_in_a_log_are_straight_again():
    curled = LOG.replace("n't", "n\u2019t").replace(' "', " \u201c").replace('"', "\u201d")
    assert read_log(write("curled.log", curled)).failure == read_log(write("job.log", LOG)).failure


@pytest.mark.parametrize("text", ["\U0001f600", "\ud800", "\\ud800"])
def test_json_with_escaped_surrogates(text):
    cells = [*CELLS, {"cell_type": "code", "source": f"# {text}", text: 1}, {"cell_type": text}]
    assert job_in(write("train.ipynb", json.dumps({"cells": cells})))["precision"] == "fp16"
    assert job_in(write("config.json", json.dumps(MODEL | {"id2label": {"0": text}})))["model_type"] == "gpt2"


@pytest.mark.parametrize("read", [read_text, read_log])
def test_what_is_no_file_is_refused(read, monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    for path, cause in {".": "", "gone": "No such file", "a\0b": "embedded null", "-": "it is closed"}.items():
        with pytest.raises(EnvdoctorError, match=f"cannot read .*: {cause}"):
            read(path)


@pytest.mark.skipif(os.name != "posix", reason="needs a named pipe and /dev/zero")
def test_a_pipe_is_read_and_an_endless_file_is_refused():
    os.mkfifo("pipe")
    threading.Thread(target=write, args=("pipe", "torch==2.3.1"), daemon=True).start()
    assert READERS["from"]("pipe") == {"torch": "2.3.1"}
    with pytest.raises(EnvdoctorError, match="limit of 4 MiB"):
        read_text("/dev/zero")
    with pytest.raises(EnvdoctorError, match="raise --timeout"):
        read_log("/dev/zero", deadline=0)


REFUSED = {
    "empty.txt": ("from", " \n", "it is empty"),
    "text-bomb.yaml": ("job", f"base_model: &a {'m' * 10**5}\nbf16: [{'*a, ' * 100}]", "limit of 50,000 values"),
    "rules/repeats.toml": ("rules", RULE.replace("{1}", f"{{{'9' * 30}}}"), r"symptom\[0\].pattern: .* too large"),
    "pyproject.toml": ("project", f"[tool.envdoctor]\njob = {'9' * 5000}", r"pyproject.toml, \[tool.envdoctor\]"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_input_past_a_limit_is_refused(name):
    reader, text, cause = REFUSED[name]
    with pytest.raises(EnvdoctorError, match=cause):
        READERS[reader](write(name, text))


UNREAD = {
    "hex.yaml": (f"base_model: m\nmicro_batch_size: 0x{'f' * 5000}", "line 2: micro_batch_size has a value"),
    "minutes.yaml": (f"base_model: m\nx: 1{':59' * 500}.0", "line 2: x has a value"),
    "bomb.py": (f"k = [{'1,' * 1100}]\nSFTConfig({''.join(f'a{n}=k,' for n in range(1000))})", "steps"),
    "wrappers.sh": (f"{'env ' * 501}python train.py", "found no command in"),
}


@pytest.mark.parametrize("name", UNREAD)
def test_a_job_too_costly_to_read_is_a_gap(name):
    text, cause = UNREAD[name]
    assert cause in "".join(read_job([write(name, text)], [], Job(), is_local=False).gaps)


def test_a_huge_number_in_a_script_is_unknown():
    facts = job_in(write("train.py", SCRIPT.replace("size=2", f"size=0x{'f' * 5000}")))
    assert "batch_size" not in facts
    assert facts["precision"] == "fp16"
