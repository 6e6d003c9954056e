"""A value that the script reader calls known is the one that Python gives, whichever way the unknown tests go."""

import itertools
import textwrap

from hypothesis import given, settings
from hypothesis import strategies as st

from envdoctor.jobs.script.options import ScriptInputs
from envdoctor.jobs.script.reader import read_script
from envdoctor.jobs.script.syntax import parse_python
from envdoctor.model.settings import UNKNOWN

NAMES = st.sampled_from(["a", "b"])
VALUES = st.sampled_from(["1", "2", "0", "None", "a", "b", "not a", "a or b", "a and 3", "a == 1", "ask()"])
SIMPLE = st.one_of(
    st.builds("{} = {}".format, NAMES, VALUES),
    st.builds("{} = {} if {} else 4".format, NAMES, VALUES, VALUES),
    st.builds("kw['seed'] = {}".format, VALUES),
    st.builds("kw = dict(seed={})".format, VALUES),
    st.sampled_from(["a, b = b, a", "kw.update(seed=5)", "kw.pop('seed', 0)", "(a := 6)"]),
)
FORMS = (
    "if {test}:\n{body}",
    "if {test}:\n    pass\nelse:\n{body}",
    "for _ in range(2 * ask()):\n{body}",
    "for a in (7, 8):\n{body}",
    "try:\n    assert ask()\n{body}\nexcept AssertionError:\n    b = 9",
    "def helper():\n    global a, b, kw\n{body}\nif ask(): helper()",
)
TRAININGS = (
    "Trainer(args=TrainingArguments(seed=a))",
    "Trainer(args=TrainingArguments(**kw))",
    "def run(a, c=b):\n    Trainer(args=TrainingArguments(seed=a or c))\nrun(b)",
    "def run():\n    Trainer(args=TrainingArguments(seed=a))\nrun()\na = 2",
    "for _ in range(2):\n    Trainer(args=TrainingArguments(seed=a))\n    a = b",
)
STATEMENTS = SIMPLE | st.builds(
    lambda form, test, body: form.format(test=test, body=textwrap.indent("\n".join(body), "    ")),
    st.sampled_from(FORMS),
    VALUES,
    st.lists(SIMPLE, min_size=1, max_size=2),
)


def seeds_when_run(code):
    seen = []
    for answers in itertools.product([False, True], repeat=3):
        names = {"ask": itertools.cycle(answers).__next__, "Trainer": dict}
        exec(code, names | {"TrainingArguments": lambda seed=UNKNOWN: seen.append(seed)})
    return seen


@settings(derandomize=True, max_examples=200)
@given(st.lists(STATEMENTS, max_size=4), st.sampled_from(TRAININGS))
def test_a_known_value_is_the_real_one(statements, training):
    code = "\n".join(["a = 1", "b = 0", "kw = dict(seed=1)", *statements, training])
    seed = read_script(parse_python(code, "t.py"), "t.py", ScriptInputs({}, {}, complete=True)).settings.get("seed")
    if seed and seed.value is not UNKNOWN:
        assert set(seeds_when_run(code)) == {seed.value}, code
