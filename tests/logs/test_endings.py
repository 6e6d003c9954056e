"""A log that ends well has no failure, and a crash is found whatever surrounds it."""

import string

import pytest

from envdoctor.logs.reader import parse_log, read_log

SUMMARY = "{'train_runtime': 812.4, 'train_loss': 1.21, 'epoch': 3.0}"
CRASH = """\
Traceback (most recent call last):
  File "/work/train.py", line 90, in <module>
    trainer.train()
  File "/env/lib/python3.11/site-packages/torch/amp/grad_scaler.py", line 258, in _unscale_grads_
    raise ValueError("Attempting to unscale FP16 gradients.")
ValueError: Attempting to unscale FP16 gradients.
"""
IN_A_WORKER = CRASH.replace("in <module>", "in run_worker")
STEPS = "".join(f"INFO step {step}: {{'loss': 1.{step}, 'learning_rate': 0.0001}}\n" for step in range(1, 700))


@pytest.mark.parametrize("ending", [SUMMARY, "Training completed.", "All done", "Job exited with code 0"])
@pytest.mark.parametrize(
    "remark",
    [
        "The notes about unexpected keys above can be ignored.",
        "The model was not pushed to the Hub.",
        "Only the adapter is saved; you must merge it before serving.",
        "12 batches were skipped, 0 failed.",
        "Finished without any errors.",
        "word error rate: 0.12",
        "The earlier ImportError: no apex is harmless.",
    ],
)
def test_a_remark_is_no_failure_before_or_after_a_good_ending(ending, remark):
    for lines in ([ending, "", remark], [remark, ending]):
        log = parse_log(lines, "log")
        assert (log.failure, log.clues) == (None, ())


@pytest.mark.parametrize(
    "last", ["Error: cannot write to out/", "Upload failed after 3 tries", "OSError: No space left on device"]
)
def test_an_error_after_the_training_is_a_failure(last):
    assert parse_log([SUMMARY, last], "log").failure.headline == last


def test_a_script_says_done_after_an_error_too():
    assert parse_log(["Error: cannot read data.jsonl", "Done"], "log").failure.headline.endswith("data.jsonl")


def test_training_that_finished_with_an_error_did_not_end_well():
    assert parse_log(["Training finished with an error in rank 3"], "log").failure is not None


def harmless(lead, number):
    """A traceback that differs from the others in more than its numbers."""
    word = string.ascii_lowercase[number % 26] + string.ascii_lowercase[number // 26]
    frame = f'  File "/work/{word}.py", line 3, in close_{word}\n    {word}.close()\n'
    return f"{lead}\nTraceback (most recent call last):\n{frame}OSError: the handle {word} is closed\n{STEPS}"


@pytest.mark.parametrize("size", [2, 40])
@pytest.mark.parametrize(
    ("lead", "crash"),
    [
        ("Exception ignored in: <function close>", CRASH),
        ("Exception ignored in: <function close>", IN_A_WORKER),
        ("--- Logging error ---", IN_A_WORKER),
        ("WARNING retrying after:", CRASH),
        ("ERROR could not score a sample", CRASH),
    ],
    ids=["ignored", "ignored-worker", "logging-worker", "warned", "logged"],
)
def test_a_crash_in_the_middle_is_the_root(tmp_path, lead, crash, size):
    around = [harmless(lead, number) for number in range(2 * size)]
    (tmp_path / "log").write_text("".join([*around[:size], crash, STEPS, *around[size:]]))
    log = read_log(str(tmp_path / "log"))
    assert log.failure.headline == "ValueError: Attempting to unscale FP16 gradients."
    assert not log.survived


def test_a_lone_harmless_traceback_in_a_large_log_is_still_seen(tmp_path):
    (tmp_path / "log").write_text(STEPS * 40 + harmless("Exception ignored in: <function close>", 0) + STEPS * 40)
    log = read_log(str(tmp_path / "log"))
    assert log.failure.exception == "OSError"
    assert log.survived


def test_a_second_attempt_outranks_the_first():
    second = CRASH.replace("ValueError: Attempting to unscale FP16 gradients.", "KeyError: 'labels'")
    assert parse_log((CRASH + STEPS + second).splitlines(), "log").failure.exception == "KeyError"


BARS = "".join(f" {step}%|#  | {step}/100 [00:0{step}<01:00, 1it/s]\n{{'loss': 1.{step}}}\n" for step in range(1, 9))
ON_RANK_1 = "".join(f"[rank1]: {line}\n" for line in CRASH.splitlines())
TORCHRUN = "E1231 10:00:00.000 1 torch/distributed/elastic/api.py:869] failed (exitcode: 1) local_rank: 1 (pid: 7)\n"
TIME_LIMIT = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***\n"


@pytest.mark.parametrize(
    ("text", "is_fatal"),
    [
        (ON_RANK_1 + BARS, True),
        (ON_RANK_1 + BARS + TIME_LIMIT, True),
        (CRASH + BARS + TORCHRUN, True),
        (CRASH + BARS + "srun: error: n2: task 1: Exited with exit code 1", True),
        (ON_RANK_1 + TORCHRUN + BARS + SUMMARY, False),
        (CRASH + TORCHRUN + BARS, False),
        (CRASH + BARS + SUMMARY, False),
    ],
    ids=["rank", "others-hang", "torchrun", "srun", "restarted", "restarted-and-running", "printed"],
)
def test_another_ranks_training_does_not_excuse_a_crash(text, is_fatal):
    log = parse_log(text.splitlines(), "log")
    assert log.failure.exception == "ValueError"
    assert log.survived is not is_fatal


NEVER_STARTED = [
    "job.sh: line 9: torchrun: command not found",
    "job.sh: 9: torchrun: not found",
    "/env/bin/python: No module named llamafactory",
    "python3: can't open file '/work/train.py': [Errno 2] No such file or directory",
]


@pytest.mark.parametrize("line", [*NEVER_STARTED, "job.sh: line 9: ./train.sh: Permission denied"])
def test_a_job_that_never_started_is_not_done(line):
    assert parse_log(["Starting on n1", line, "Job finished"], "log").failure.headline == line


@pytest.mark.parametrize("line", NEVER_STARTED)
def test_a_launcher_that_is_missing_is_found_after_a_long_prologue(line):
    prologue = [f"Loading module m{number}" for number in range(60)]
    assert parse_log([*prologue, line, "Done"], "log").failure.headline == line
    assert parse_log([*prologue, line, *BARS.splitlines(), SUMMARY], "log").failure is None


@pytest.mark.parametrize("ending", ["Done", "- peft: 0.17.0"])
@pytest.mark.parametrize("entry", ["- Accelerate config: not found", "- deepspeed: not found"])
def test_what_a_report_on_the_environment_lacks_is_no_failure(entry, ending):
    assert parse_log([entry, ending], "log").failure is None
