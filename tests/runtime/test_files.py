"""Bytes become the same text, however they were saved."""

import pytest

from envdoctor.model.errors import RefusedInputError
from envdoctor.runtime.files import InMemoryFile, read_text, stream_decoder

BOXED = "Traceback\n\u2502 train.py:7 \u2588\u258f \N{SLOTH}\n"


def streamed(data):
    """Decodes in chunks so small that they end inside characters."""
    decoder = stream_decoder(data[:5])
    return "".join(decoder.decode(data[start : start + 5]) for start in range(0, len(data), 5))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_it_is_saved(encoding):
    assert read_text(InMemoryFile("the file", "caf\u00e9\r\nb\rc\n".encode(encoding))) == "caf\u00e9\nb\nc\n"


def test_a_binary_file_is_refused_by_name():
    with pytest.raises(RefusedInputError, match="the file is not a text file"):
        read_text(InMemoryFile("the file", b"\x81\x8d\x8f"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_stream_as_it_is_saved(encoding):
    assert streamed(BOXED.replace("\n", "\r\n").encode(encoding)) == BOXED


def test_a_torn_character_does_not_spoil_the_rest_of_a_stream():
    assert streamed(b"\xe2\x96" + BOXED.encode()) == "\ufffd" + BOXED
