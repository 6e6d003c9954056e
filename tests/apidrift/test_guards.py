"""Guards keep their meaning as they are simplified, and a version atom gives the range that it rules out."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envdoctor.apidrift import guards

FORMULAS = st.recursive(
    st.sampled_from([True, False, "a", "b", "c"]),
    lambda inner: (
        st.tuples(st.just("not"), inner) | st.tuples(st.sampled_from(["and", "or", "if"]), inner, inner, inner)
    ),
    max_leaves=8,
)


def as_guard(formula):
    if not isinstance(formula, tuple):
        return formula
    make = {"not": guards.negated, "and": guards.all_of, "or": guards.any_of, "if": guards.if_else}[formula[0]]
    return make(*map(as_guard, formula[1:]))


def evaluate(formula, values):
    if not isinstance(formula, tuple):
        return values.get(formula, formula)
    operator, *parts = formula
    results = [evaluate(part, values) for part in parts]
    if operator == "not":
        return not results[0]
    if operator == "if":
        return results[1] if results[0] else results[2]
    return all(results) if operator == "and" else any(results)


@given(FORMULAS)
def test_simplified_guards_mean_the_same(formula):
    for truths in itertools.product([True, False], repeat=3):
        values = dict(zip("abc", truths, strict=True))
        found = guards.true_atoms(
            as_guard(formula), lambda atom, values=values: values[atom[-1]] != atom.startswith("!")
        )
        assert (found is not None) == evaluate(formula, values)


@pytest.mark.parametrize(
    ("atom", "expected"),
    [("a<2", ">=2"), ("a<=2", ">2"), ("a>2", "<=2"), ("a==2", "!=2"), ("a!=2", "==2"), ("!a>=2", ">=2"), ("!a", "")],
)
def test_the_versions_for_which_an_atom_is_false(atom, expected):
    assert guards.falsifying_range(atom) == expected
