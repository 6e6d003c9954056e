"""The two sides of a probe's request, which cannot share their types."""

import pytest

from envdoctor.frameworks.shared.framework import RehearsalTraits
from envdoctor.probing.request import ProbeRequest, Rendezvous
from probes.support import request


@pytest.mark.parametrize(
    ("sent", "received"),
    [
        (ProbeRequest, request.RequestFields),
        (Rendezvous, request.RendezvousFields),
        (RehearsalTraits, request.FrameworkTraits),
    ],
)
def test_both_sides_have_the_same_fields(sent, received):
    assert sent.__struct_fields__ == tuple(received.__annotations__)
