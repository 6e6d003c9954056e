"""SIGINT and SIGTERM at any moment: no traceback, the signal's exit status, and no process or file left."""

import os
import re
import signal
import subprocess
import sys
import time

import pytest

from tests.support.cli import COMMAND, wait_until

SIGNALS = [signal.SIGINT, signal.SIGTERM]
# Sends the signal from within, at the first such event after the module has been imported.
AT_A_MOMENT = """\
import os, sys
number, module, wanted = sys.argv.pop(1).split(" ", 2)

def watch(frame, event, function):
    name = function.__name__ if event.startswith("c_") else frame.f_code.co_name
    if f"{event} {name}" == wanted and module in sys.modules:
        sys.setprofile(None)
        os.kill(os.getpid(), int(number))

sys.setprofile(watch)
from envdoctor.cli.app import main
main()
"""
SLOW = pytest.mark.slow
MOMENTS = [
    pytest.param(signal.SIGINT, "envdoctor.cli.streams call cb", id="before the handlers are in place"),
    pytest.param(signal.SIGINT, "datetime call <module>", id="as a compiled module loads"),
    pytest.param(signal.SIGTERM, "envdoctor.pipeline.flow call replace", id="as a cache entry is written", marks=SLOW),
    pytest.param(signal.SIGINT, "envdoctor.probing.workspace c_return mkdir", id="as the folder is made", marks=SLOW),
    pytest.param(
        signal.SIGTERM, "envdoctor.probing.workspace c_return fork_exec", id="as the worker starts", marks=SLOW
    ),
    pytest.param(signal.SIGINT, "envdoctor.probing.workspace c_call killpg", id="as the worker is killed", marks=SLOW),
    pytest.param(signal.SIGTERM, "envdoctor.probing.workspace call rmtree", id="as the folder is removed"),
]


def start(command, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    # A job in a shell's background would ignore SIGINT.
    return subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **options)


def partial_entries(cache):
    return [path for path in cache.rglob("*") if path.suffix not in ("", ".lock")]


@pytest.mark.parametrize(("number", "moment"), MOMENTS)
def test_a_signal_at_an_awkward_moment(small, monkeypatch, moment, number):
    if "replace" in moment:
        monkeypatch.setenv("XDG_CACHE_HOME", str(small.cache))
    if not moment.endswith(("killpg", "rmtree")):
        small.log.with_suffix(".hold").touch()  # so that only the signal can end it
    process = start([sys.executable, "-c", AT_A_MOMENT, f"{number:d} {moment}", *small.arguments])
    assert process.communicate() == ("", "")
    assert process.returncode in (128 + number, -number)
    small.assert_nothing_is_left()
    assert partial_entries(small.cache) == []


def test_a_signal_in_a_finalizer_is_not_lost():
    code = """if True:
        import os, signal, time
        from envdoctor.runtime.signals import unwind_on_interrupts
        unwind_on_interrupts()
        type("Doomed", (), {"__del__": lambda _: os.kill(os.getpid(), signal.SIGTERM) or time.sleep(60)})()
        time.sleep(60)
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (143, "")


def test_a_second_signal_does_not_cut_the_clean_up_short(small):
    small.log.with_suffix(".hold").touch()
    process = start([*COMMAND, *small.arguments])
    wait_until(lambda: small.runs)
    while process.poll() is None:
        process.send_signal(signal.SIGINT)
        time.sleep(0.0005)
    assert (process.communicate(), process.returncode) == (("", ""), 130)
    small.assert_nothing_is_left()


def test_a_signal_while_the_target_hangs_at_its_start(small):
    hang = f"import pathlib, time; pathlib.Path({str(small.log)!r}).touch(); time.sleep(600)"
    (small.venv.site / "hang.pth").write_text(hang)
    process = start([*COMMAND, *small.arguments])
    wait_until(small.log.exists)
    process.terminate()
    assert (process.communicate(), process.returncode) == (("", ""), 143)
    small.assert_nothing_is_left()


@SLOW
@pytest.mark.parametrize("number", SIGNALS)
@pytest.mark.parametrize("name", ["check", "explain", "report", "diff"])
def test_a_signal_after_any_delay(small, name, number):
    log = small.folder / "job.log"
    log.write_text("torch==2.3.1\nRuntimeError: no good\n")
    arguments = {
        "explain": [log, "--python", small.venv.python],
        "diff": [log, small.venv.python],
    }.get(name, small.arguments)
    delay, outcomes = 0.0, []
    while not outcomes or outcomes[-1] in (128 + number, -number):  # until the command is quicker than the signal
        cache = small.folder / f"cache-{len(outcomes)}"
        process = start([*COMMAND, name, *arguments], env={**os.environ, "XDG_CACHE_HOME": str(cache)})
        time.sleep(delay)
        process.send_signal(number)
        stdout, stderr = process.communicate()
        # Python itself answers a Ctrl-C that comes before it has reached the entry point.
        early = number == signal.SIGINT and stderr and not re.search(r"envdoctor/(?!__|cli/(app|__))", stderr)
        if not early:
            assert stderr == "", delay
        outcomes.append(-number if early else process.returncode)
        small.assert_nothing_is_left()
        assert partial_entries(cache) == []
        delay = delay * 1.2 + 0.01
    assert outcomes[-1] == (1 if name in ("explain", "diff") else 0)
    assert stdout
