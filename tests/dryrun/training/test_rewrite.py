"""Code in which no model runs behaves the same once its loops have been rewritten."""

import json
import subprocess
import sys

import pytest

from envdoctor.dryrun.launch.command import prepare_command
from tests.support.dry_runs import write

PROGRAM = """\
import dataclasses, enum, multiprocessing, pickle, sys
import helper

class Colour(enum.Enum):
    _ignore_ = "name"
    for name in ("red", "green"):
        vars()[name.upper()] = len(name)

def search(items):
    for item in items:
        if str(item) == "3":
            break
    else:
        return "none"
    return sorted(locals())

def count_down(number):
    while number:
        number = int(number) - 1
        if number % 3 == 0:
            continue
        yield number

def retry():
    tries = 0
    while (tries := tries + 1) < 9:
        try:
            int("x" if tries < 4 else "1")
        except ValueError:
            continue
        return tries

class Odd:
    def __mod__(self, other):
        return self
    def __ne__(self, other):
        return "unequal"

def square(number):
    return [pow(number, 2) for _ in range(1)][0]

if __name__ == "__main__":
    print(list(Colour), search(range(9)), search([]), list(count_down(9)), retry(), Odd() % 2 != 0, "%d" % 3 == "3")
    best = 5.0
    for score in (1.0, 7.0, 2.0):
        if score > best:
            best = float(score)
    growing = [1]
    for item in growing:
        if item < 20:
            growing.append(item + 1)
    print(best, growing, helper.total(), sys.argv, sys.path[0], __file__, __spec__, sorted(globals()))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(square, range(3)), pickle.loads(pickle.dumps(square)) is square)
    for item in 5:
        print(item)
"""
HELPER = """\
def total():
    return sum([abs(a * b) for a in range(-3, 3) for b in range(a)])
"""


@pytest.mark.parametrize("arguments", [["job.py", "--flag"], ["-m", "job"]])
def test_a_program_prints_the_same_with_the_hook(tmp_path, arguments):
    write(tmp_path, "job.py", PROGRAM.replace(" __spec__,", " __spec__ and __spec__.name,"))
    write(tmp_path, "helper.py", HELPER)
    scratch = tmp_path / "scratch"
    settings = {"containment": "overlay", "simulate_cuda": False, "gpus": 0, "memory_limit": 2**33, "row_seconds": 1}
    write(scratch, "settings.json", json.dumps({**settings, "undone": []}))
    command = [sys.executable, *arguments]
    variables = prepare_command(command, scratch, sys.executable).variables

    hooked = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    plain = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert hooked.stdout == plain.stdout
    assert "[0, 1, 4] True" in hooked.stdout
    assert hooked.stderr.splitlines()[-1] == "TypeError: 'int' object is not iterable"
    assert '"event": "gap"' not in (scratch / "events.jsonl").read_text()
