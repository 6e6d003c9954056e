"""Reading a job's nodes from the launcher's variables."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envdoctor import EnvdoctorError
from envdoctor.multinode.layout import expand_hostlist, read_layout


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_JOB_NODELIST": "a[1-"},
        {"SLURM_JOB_NODELIST": "a[1-999999999][1-999999999]"},
        {"SLURM_JOB_NODELIST": "a", "ENVDOCTOR_MEETING": "a:99999"},
        {"TORCHELASTIC_RUN_ID": "x", "LOCAL_RANK": "0"},
        {"TORCHELASTIC_RUN_ID": "x", "LOCAL_RANK": "first"},
    ],
)
def test_bad_variables_are_refused(variables):
    with pytest.raises(EnvdoctorError):
        read_layout(variables)


def test_a_list_of_nodes():
    assert expand_hostlist("g[08-10,3],login,r[1-2]n[1,4]") == [
        "g08",
        "g09",
        "g10",
        "g3",
        "login",
        "r1n1",
        "r1n4",
        "r2n1",
        "r2n4",
    ]


@given(st.text("ab019[],-", max_size=12))
def test_any_list_of_nodes_gives_plain_names_or_an_error(text):
    try:
        names = expand_hostlist(text)
    except EnvdoctorError:
        return
    assert names
    assert [name for name in names if not re.fullmatch(r"[\w-]+", name)] == []
