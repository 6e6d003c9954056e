"""Parsing configs that are untidy, broken or too large."""

import re
import time
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envdoctor import EnvdoctorError
from envdoctor.jobs.configs.documents import parse_document
from tests.support.cli import DATA
from tests.support.jobs import (
    check,
    gaps,
    holds,
    write,
)


@pytest.mark.parametrize("indent", ["\t", "\u00a0\u00a0"])
def test_stray_whitespace_is_read_as_it_looks_and_reported(indent):
    answer = check(job=write("job.yaml", f"distributed_type: FSDP\nfsdp_config:\n{indent}fsdp_version: 2"))
    holds(answer, "distributed=fsdp2")
    [found] = [finding for finding in answer.findings if finding.id == "config-stray-whitespace"]
    assert found.evidence[0].startswith("job.yaml, line 3 has")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("debug: false\ndistributed_type: FDSP", "line 2: unknown distributed_type 'FDSP'. Did you mean 'FSDP'"),
        ("distributed_type:", "line 1: distributed_type needs a value"),
        ("compute_environment: LOCAL_MACHINE", "line 1: .* no distributed_type"),
        ("model_name_or_path: m\nbf16: ture", "line 2: bf16 must be true or false"),
        ("base_model: m\noptimizer: \u201cadamw\u201d", "line 2: .* curly quotes"),
        ("base_model: m\nday: 2024-13-01", "line 2: day has a value"),
        ('{"zero_optimization": {\n"stage": 5}}', "line 2: zero_stage must be"),
        ('{"zero_optimization": {\n"stage": 2\n"x": 1}}', "line 3: not valid JSON"),
        ("a:\n      b: 1\n\tc: 2", "line 3: the line is indented with a tab"),
        pytest.param("a: " + "[" * 100_000, "line 1: .*nest", id="deep"),
    ],
)
def test_a_broken_config_is_a_gap_with_file_line_and_cause(config, message):
    answer = check(job=write("job.yaml", config))
    assert re.search(f"job.yaml.* {message}", gaps(answer))
    assert answer.verdict == "incomplete"


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("base_model: m\nloop: &a [*a]", "line 2: the config has more than the limit"),
        pytest.param("#" * 5 * 2**20, "larger than the limit of 4 MiB", id="large"),
    ],
)
def test_a_config_past_a_limit_is_refused(config, message):
    with pytest.raises(EnvdoctorError, match=f"job.yaml.* {message}"):
        check(job=write("job.yaml", config))


@pytest.mark.parametrize("level", ["[{}]", "{{<<: [{}]}}"])
def test_an_alias_bomb_is_refused_at_once(level):
    lines = ["a0: &a0 {x: 1}", *(f"a{n + 1}: &a{n + 1} " + level.format(f"*a{n}, " * 9) for n in range(30))]
    started = time.monotonic()
    with pytest.raises(EnvdoctorError, match="aliases"):
        parse_document("\n".join(lines), "bomb.yaml")
    assert time.monotonic() - started < 1


@given(st.text("ab:-[]{}&*!<|>?#'\"\n\t \u00a0,1%\x01", max_size=40))
def test_any_text_is_read_or_refused(text):
    with suppress(EnvdoctorError):
        parse_document(text, "job.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_saved_on_windows(encoding):
    clean = (DATA / "fsdp.yaml").read_text()
    Path("windows.yaml").write_bytes(f"# café\n{clean}".replace("\n", "\r\n").encode(encoding))
    assert check(job="windows.yaml").job == check(job=write("job.yaml", clean)).job


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("distributed_type: FSDP\n  oops: 1", "job.yaml, line 2"),
        ("", "not a config"),
        ("colour: blue", "job.yaml is not"),
        ("distributed_type: FSDP\nmixed_precision: [fp16]", "precision cannot be a list"),
        ("distributed_type: !!python/object/apply:os.getcwd []", "job.yaml, line 1"),
    ],
)
def test_a_bad_config_is_a_gap(config, message):
    assert message in check(job=write("job.yaml", config)).unchecked[0]
