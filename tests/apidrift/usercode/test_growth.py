"""The work of checking a script against the libraries grows no faster than the script. It is counted in calls."""

import cProfile
import pstats

import pytest

from envdoctor.apidrift.usercode.needs import read_needs
from envdoctor.jobs.reader import read_job
from envdoctor.model.environment import Environment
from envdoctor.model.job import Job

START = "import torch\nfrom transformers import HfArgumentParser, Trainer, TrainingArguments\nd = {'a': 1}\n"
# Each is repeated, with {n} counting up and {m} one behind.
SHAPES = {
    "functions": "def f{n}(a):\n return torch.zeros(a)\nf{n}(1)",
    "a chain of calls": "def f{m}():\n f{n}()\nf0()",
    "classes": "class C{n}(Trainer):\n def go(self):\n  self.train()\nC{n}().go()",
    "shared bases": "class B{n}(C{m}): pass\nclass C{n}(B{n}, C{m}): pass\nC{n}().size",
    "loops": "v{n} = 1\nfor x{n} in range(3):\n torch.ones(1)",
    "keys": "d['k{n}'] = 1",
    "parsers": "class A{n}(A{m}): pass\nHfArgumentParser((A{n}, TrainingArguments))",
}


def calls_to_read(path, text):
    path.write_text(START + text)
    parsed = read_job([str(path)], (), Job(), is_local=False)
    with cProfile.Profile() as profile:
        needs = read_needs(parsed, parsed.configs, parsed.job, Environment(), [str(path.parent)])
    assert needs.gaps == []
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("shape", SHAPES)
def test_twice_the_script_takes_twice_the_work(tmp_path, shape):
    first = 210 if shape == "keys" else 60  # past the most that is kept of a dictionary, or of a class's bases
    texts = ("\n".join(SHAPES[shape].format(n=m + 1, m=m) for m in range(size)) for size in (1, first, 2 * first))
    _, small, large = (calls_to_read(tmp_path / "train.py", text) for text in texts)
    assert large / small < 2.3


@pytest.mark.parametrize(
    "nested",
    [
        lambda depth: "'a'" + ".lower()" * depth,
        lambda depth: "".join(" " * n + f"for x{n} in (1, 2, 3):\n" for n in range(depth)) + " " * depth + "torch.e",
    ],
    ids=["method calls", "loops"],
)
def test_nesting_does_not_multiply_the_work(tmp_path, nested):
    _, shallow, deep = (calls_to_read(tmp_path / "train.py", nested(depth)) for depth in (1, 6, 12))
    assert deep / shallow < 2.3
