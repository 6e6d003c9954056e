"""Which failure ended a job of several processes."""

import pytest

from envdoctor.dryrun.ending import failure_of, failures_passed_over
from tests.support.dry_runs import write
from tests.support.launches import attempt

# `python step.py STAGE [CODE]` reaches a stage without the cost of importing torch, and then runs the code.
STEP = """\
import argparse, ctypes, multiprocessing, os, resource, sys, time
from envdoctor_probes.dryrun import events
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
parser = argparse.ArgumentParser()
parser.add_argument("stage")
parser.add_argument("code", nargs="?", default="")
args = parser.parse_args()
events.enter_stage(args.stage)
if args.code == "crash":
    ctypes.string_at(0)
if args.code == "lose-peer":
    if os.environ["SLURM_PROCID"] == "0":
        raise RuntimeError("Connection closed by peer")
    time.sleep(0.3)
    raise KeyError("rank 1")
if args.code == "child":
    child = multiprocessing.Process(target=int, args=["a generated answer"])
    child.start()
    sys.exit(child.join())
if args.code == "exit":
    sys.exit(3)
if args.code:
    raise KeyError(args.code)
"""


def run(folder, line):
    write(folder, "step.py", STEP)
    return attempt(folder, "bash", "-c", line.replace("step ", "python step.py "))


@pytest.mark.parametrize(
    ("line", "headline"),
    [
        ("step train first; step load second; echo done", "KeyError: 'first'"),
        ("step train first; step train", "KeyError: 'first'"),
        ("step start first; echo done", "KeyError: 'first'"),
        ("step load first || step load; step load second", "KeyError: 'second'"),
        ("python -c 'import gone'; step train; cat gone.txt", "cat: gone.txt: No such file or directory"),
        ("step train --rate 1 >log 2>&1; echo done", "SystemExit: step.py: error: unrecognized arguments: --rate"),
        ("step train exit; echo done", "exit status 3"),
        ("step train crash >log 2>&1; echo done", "killed by SIGSEGV"),
        ("srun -n 2 step train lose-peer", "KeyError: 'rank 1'"),
        ("nohup step train first >log 2>&1 &", "KeyError: 'first'"),
        ("python gone.py", "can't open file"),
    ],
)
def test_the_failure_is_the_one_that_ended_the_work(tmp_path, line, headline):
    assert headline in failure_of(run(tmp_path, line)).failure.headline


def test_a_crash_names_the_users_line(tmp_path):
    found = failure_of(run(tmp_path, "step train crash"))
    assert [(frame.file, frame.source) for frame in found.frames if frame.origin == "user"] == [
        ("step.py", "ctypes.string_at(0)")
    ]
    assert found.stage == "train"


def test_a_step_that_is_recovered_from_is_named_but_is_no_failure(tmp_path):
    done = run(tmp_path, "python -c 'import gone'; step preprocess first || step preprocess; step train")
    assert failure_of(done) is None
    assert [found.failure.headline for found in failures_passed_over(done)] == ["KeyError: 'first'"]


def test_a_child_that_training_lets_fail_is_no_failure(tmp_path):
    assert failure_of(run(tmp_path, "step train child")) is None


def test_a_monitor_in_the_background_is_not_waited_for(tmp_path):
    assert run(tmp_path, "python -c 'import time; time.sleep(900)' & step train").ending == "exited"
