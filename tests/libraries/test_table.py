"""The table of training libraries."""

import pytest
from packaging.utils import canonicalize_name

from envdoctor.libraries.layout import layout
from envdoctor.libraries.table import LIBRARIES, Trait, packages_with


def test_each_library_has_one_row_under_its_canonical_name():
    names = [library.name for library in LIBRARIES]
    assert names == list(dict.fromkeys(map(canonicalize_name, names)))


@pytest.mark.parametrize("trait", Trait)
def test_each_trait_is_used(trait):
    assert packages_with(trait)


@pytest.mark.parametrize("library", LIBRARIES, ids=lambda library: library.name)
def test_a_module_leads_back_to_its_distribution(library):
    assert layout().distribution_of(library.module) == library.name
