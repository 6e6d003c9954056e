"""The ELF reader, on a library from gcc and on mangled copies of it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envdoctor.installed.binaries.elf import Elf
from tests.support.installs import library


@pytest.fixture(scope="module")
def sample(compiler, tmp_path_factory):
    return library(tmp_path_factory.mktemp("elf") / "liba.so", defines=["a"], uses=["b"], version="V_1", rpath="/x")


def test_what_is_read_of_a_library(sample):
    elf = Elf(str(sample))
    assert (elf.name, elf.imports, elf.rpath, elf.runpath, elf.truncated) == ("liba.so", ["b"], ["/x"], [], False)
    assert "a" in elf.exports
    assert "V_1" in elf.versions


@given(st.integers(0, 17_000), st.lists(st.tuples(st.integers(-2000, 2000), st.integers(0, 255)), max_size=30))
def test_a_mangled_library_is_read_without_an_exception(sample, length, changes):
    data = bytearray(sample.read_bytes())
    for at, value in changes:
        data[at] = value
    for content in (data, sample.read_bytes()[:length]):
        sample.with_name("mangled.so").write_bytes(content)
        elf = Elf(str(sample.with_name("mangled.so")))
        read = [elf.name, *elf.needed, *elf.rpath, *elf.exports, *elf.imports, *elf.versions]
        for text in [*read, *(version for _, version in elf.versions_needed)]:
            assert isinstance(text, str)
    assert elf.truncated or length > 4096
