"""An ignored id that no finding has gets a note."""

import pytest

from envdoctor.model.ignoring import unknown_id_notes
from envdoctor.pipeline.checks import BUILT_IN_IDS
from envdoctor.rulebook.loader import load_rules


@pytest.mark.parametrize(
    ("ignored", "notes"),
    [
        (["driver-too-old", "unmet-requirement"], []),
        (["driver-to-old"] * 2, ["no finding has the id 'driver-to-old'; did you mean 'driver-too-old'?"]),
        (["NAME_MISSING"], ["no finding has the id 'NAME_MISSING'; did you mean 'name-missing'?"]),
        (["\x1b[2J"], ["no finding has the id '\\x1b[2J'"]),
    ],
)
def test_an_unknown_id_gets_a_note(ignored, notes):
    assert unknown_id_notes(ignored, BUILT_IN_IDS.union(load_rules())) == notes
