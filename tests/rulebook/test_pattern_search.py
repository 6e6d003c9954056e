"""Skipping a pattern without compiling it must never lose a match."""

import re
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envdoctor.rulebook import pattern_search
from envdoctor.rulebook.loader import load_rules
from envdoctor.rulebook.pattern_search import search

ATOMS = ["a", "ab", "b a", "A", "1", ".", r"\b", r"\d", r"\x61", r"\141", r"\|", r"\(", "[ab]", "[]|(]", r"[^\]a]", "{"]
COUNTS = ["", "", "", "?", "*", "+", "+?", "{0}", "{,2}", "{1,2}", "(?#|)?"]
GROUPS = ["({})", "(?:{})", "(?!{})", "(?i:{})", "(?x:{})"]
pieces = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.one_of(
        st.tuples(inner, st.sampled_from(COUNTS), inner).map("".join),
        st.tuples(inner, inner).map("|".join),
        st.builds(str.format, st.sampled_from(GROUPS), inner),
    ),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.sampled_from(["", "", "", "(?i)", "(?x)"]), pieces, st.lists(st.text("aAb 1|({", max_size=5), min_size=8))
def test_it_finds_what_re_finds(flags, body, texts):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            compiled = re.compile(flags + body)
        except re.error:
            return
    for text in texts:
        assert repr(search(flags + body, text)) == repr(compiled.search(text))


@pytest.mark.parametrize(
    ("pattern", "text"),
    [("colou?r", "color"), ("ab{0}c", "ac"), ("ab(?#x)*", "a"), (r"\N{DIGIT ONE}", "1"), ("long(a|b)|c", "c")],
)
def test_what_may_be_absent_is_not_asked_for(pattern, text):
    assert search(pattern, text)


def test_every_shipped_pattern_finds_in_its_examples_what_re_finds():
    for rule in load_rules().values():
        for pattern in filter(None, (symptom.pattern for symptom in rule.symptom)):
            for error in filter(None, (example.error for example in rule.example)):
                assert repr(search(pattern, error)) == repr(re.search(pattern, error))


def test_a_pattern_whose_words_are_absent_is_not_compiled(monkeypatch):
    monkeypatch.delattr(pattern_search, "_compiled")
    assert search(r"Target -?\d+ is out of bounds|shared (memory|tensors)", "CUDA out of memory") is None
