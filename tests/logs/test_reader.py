"""Every shape of log gives its root failure."""

import gzip
import json
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envdoctor import EnvdoctorError
from envdoctor.logs.reader import parse_log, read_log

SITE = "/env/lib/python3.12/site-packages"
HEADLINE = "ValueError: the adapter is broken"
FRAMES = ["train.py:8 in <module>", "transformers/trainer.py:20 in train", "peft/config.py:114 in load"]
PLAIN = f"""\
Traceback (most recent call last):
  File "/job/train.py", line 8, in <module>
    trainer.train()
  File "{SITE}/transformers/trainer.py", line 20, in train
    return inner(
           ^^^^^^
    ...<5 lines>...
  File "<frozen importlib._bootstrap>", line 488, in _call_with_frames_removed
  File "/usr/lib/python3.12/contextlib.py", line 81, in inner
  File "{SITE}/peft/config.py", line 114, in load
    raise ValueError("the adapter is broken")
{HEADLINE}
"""
STEP = "{'loss': 1.5, 'grad_norm': 0.7, 'learning_rate': 0.0, 'epoch': 0.1}\n"
BAR = " 40%|████      | 4/10 [00:03<00:05,  1.2it/s]"


def raised(last_line, file="torch/a.py"):
    return f'Traceback (most recent call last):\n  File "{SITE}/{file}", line 1, in f\n    g()\n{last_line}\n'


def prefixed(prefix, text=PLAIN):
    return "".join(f"{prefix.format(index)}{line}\n" for index, line in enumerate(text.splitlines(), 10))


def interleaved(*texts):
    return "".join(line for lines in zip(*(text.splitlines(True) for text in texts), strict=True) for line in lines)


def parsed(text):
    return parse_log(text.replace("\r", "\n").split("\n"), "the log")


TORCHRUN_REPORT = raised("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ") + (
    "====\nt.py FAILED\nRoot Cause (first observed failure):\n[0]:\n  rank      : 1\n  exitcode  : {} (pid: 4242)\n"
)
TIMEOUT = raised("torch.distributed.DistBackendError: Watchdog caught collective operation timeout: WorkNCCL(SeqNum=3)")
CAUSED = "\nThe above exception was the direct cause of the following exception:\n\n"
HANDLING = "\nDuring handling of the above exception, another exception occurred:\n\n"
SHAPES = {
    "plain": PLAIN,
    "no header": PLAIN.partition("\n")[2],
    "no indentation": "\n".join(line.strip() for line in PLAIN.splitlines()),
    "double spaced": PLAIN.replace("\n", "\n\n"),
    "non-breaking spaces": PLAIN.replace(" ", "\xa0"),
    "flattened": "It fails: " + " ".join(PLAIN.split()),
    "flattened with ranks": " ".join(prefixed("[rank0]: ").split()),
    "json": json.dumps({"level": "error", "log": PLAIN}),
    "quoted": prefixed("> > "),
    "html": PLAIN.replace('"', "&quot;").replace("<", "&lt;").replace(">", "&gt;"),
    "ranks": interleaved(prefixed("[rank0]: "), prefixed("[rank1]: ")),
    "ranks within a line": interleaved(prefixed("[rank0]: ").replace("\n", " \n"), prefixed("[rank1]: ")).replace(
        " \n", ""
    ),
    "tee": prefixed("[default0]:[rank0]: "),
    "srun": interleaved(prefixed(" 3: [rank1]: "), prefixed("12: "))
    + "srun: error: n1: task 3: Exited with exit code 1",
    "compose": prefixed("trainer-1  | 2025-01-02T03:04:{}.123Z "),
    "hosts": interleaved(prefixed("node01: "), prefixed("node02: ")),
    "own logger": prefixed("(main) t+0.{}s >> "),
    "vllm": prefixed("(EngineCore_DP0 pid=73) ERROR 01-28 17:37:{} [core.py:866] ")
    + raised("RuntimeError: Engine core initialization failed. See root cause above."),
    "ray": prefixed("\x1b[36m(Worker pid=12, ip=192.0.2.7)\x1b[0m ").rstrip() + " [repeated 7x across cluster]",
    "ray task": raised("ray.exceptions.RayTaskError(ValueError): ray::Worker.update() (pid=12, ip=192.0.2.7)")
    + PLAIN.partition("\n")[2],
    **{
        f"colour as {escape!a}": PLAIN.replace("ValueError:", f"{escape}[1;35mValueError{escape}[0m:")
        for escape in ("\x1b", "^[", "\\u001b", "\ufffd", "")
    },
    "progress bars": f"{BAR}\r{BAR}{PLAIN}".replace(HEADLINE, BAR + HEADLINE) + BAR,
    "windows": PLAIN.replace(SITE, "C:/Users/A User/venv/Lib/site-packages").replace("/", "\\\\"),
    "checkouts": PLAIN.replace(f"{SITE}/peft", "/src/peft/src/peft").replace(SITE, "/src/transformers/src"),
    "torchrun": prefixed("[rank1]: ") + TORCHRUN_REPORT.format(1),
    "timeouts first": prefixed("[rank0]: ", TIMEOUT) + prefixed("[rank1]: ") + TORCHRUN_REPORT.format(-6),
    "accelerate": PLAIN + raised("subprocess.CalledProcessError: Command '['/e/python3', 't.py']' returned non-zero"),
    "lazy import": PLAIN + CAUSED + raised("ModuleNotFoundError: Could not import module 'Trainer'."),
    "data loader": raised("ValueError: Caught ValueError in DataLoader worker process 0.") + "Original " + PLAIN,
    "spawn": raised("torch.multiprocessing.spawn.ProcessRaisedException: ")
    + f"\n-- Process 0 terminated with the following error:\n{PLAIN}",
    "ignored at exit": "Exception ignored in: <function f>\n" + raised("AttributeError: gone") + PLAIN,
    "trained on": raised("OSError: no network") + STEP * 3 + PLAIN,
    "routine warning": f"{SITE}/x.py:3: UserWarning: ImportError: no extension\n  warn(\n{PLAIN}",
    "issue thread": f"### Bug\nI get this:\n```\n{PLAIN}```\nMe too, but with\n```\n{raised('KeyError: 3')}```",
    "ipython": f"""\
ValueError                                Traceback (most recent call last)
File /job/train.py:8
----> 8 trainer.train()

File [{SITE}/transformers/trainer.py:20](https://localhost:8080/#), in Trainer.train(self, resume)
     19 except KeyError:
---> 20     return inner(

File {SITE}/peft/config.py:114, in Config.load(cls)
    113 raise TypeError("never ran")
--> 114 raise ValueError("the adapter is broken")

{HEADLINE}
""",
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_gives_the_same_root(shape):
    root = parsed(SHAPES[shape]).failure.root
    assert (root.headline, [str(frame) for frame in root.frames]) == (HEADLINE, FRAMES)


def test_colab_folds_frames_and_adds_a_note():
    failure = parsed(f"""\
ImportError                               Traceback (most recent call last)
<ipython-input-3-1a2b> in <cell line: 1>()
----> 1 import peft

6 frames
[/usr/local/lib/python3.12/dist-packages/peft/mapping.py](https://localhost:8080/#) in get_peft_model(model)
     20 from x import y

ImportError: cannot import name 'y'

{"-" * 75}
NOTE: If your import is failing due to a missing package, you can
""").failure
    assert failure.message == "cannot import name 'y'"
    assert str(failure.frames[-1]) == "peft/mapping.py:0 in get_peft_model"


@pytest.mark.parametrize(
    ("text", "exception", "headline"),
    [
        (raised("torch._dynamo.exc.Unsupported: a graph break"), "Unsupported", "Unsupported: a graph break"),
        (raised("AssertionError"), "AssertionError", "AssertionError"),
        (raised("a message without its type"), "", "a message without its type"),
        (
            raised("ImportError: \nThe tokenizer needs protobuf"),
            "ImportError",
            "ImportError: The tokenizer needs protobuf",
        ),
        (raised(""), "", "a traceback whose last line is missing"),
        ("torch.OutOfMemoryError: CUDA out of memory.", "OutOfMemoryError", "OutOfMemoryError: CUDA out of memory."),
        ("I get `KeyError: 'qwen2'` on load", "KeyError", "KeyError: 'qwen2'"),
        ("Expected all tensors on one device,\nbut found two", "", "Expected all tensors on one device,"),
        (TORCHRUN_REPORT.format(-9), "Signal", "killed by SIGKILL"),
        ("  exitcode  : -15 (pid: 1)\n" + TORCHRUN_REPORT.format(-7), "Signal", "killed by SIGBUS"),
        (TORCHRUN_REPORT.format(1), "ChildFailedError", "ChildFailedError: ===="),
        (
            raised("CalledProcessError: Command '['python']' died with <Signals.SIGSEGV: 11>."),
            "Signal",
            "killed by SIGSEGV",
        ),
        (raised("api.SignalException: Process 7 got signal: 1"), "Signal", "killed by SIGHUP"),
        ("[ERROR] [launch.py:3:sigkill_handler] ['python'] exits with return code = -9", "Signal", "killed by SIGKILL"),
        (f"{BAR}Killed", "Signal", "killed by SIGKILL"),
        ("run.sh: line 4:  812 Illegal instruction     (core dumped) python t.py", "Signal", "killed by SIGILL"),
        (TORCHRUN_REPORT.format(-9) + "Detected 1 oom_kill event", "OutOfHostMemory", "Detected 1 oom_kill event"),
        ("CANCELLED DUE TO TIME LIMIT\n" + TORCHRUN_REPORT.format(-15), "TimeLimit", "CANCELLED DUE TO TIME LIMIT"),
        (
            "terminate called after throwing an instance of 'c10::Error'\n  what():  bad\nAborted (core dumped)",
            "",
            "bad",
        ),
        (
            "Could not load library libcudnn.so.8\n" + TORCHRUN_REPORT.format(-6),
            "",
            "Could not load library libcudnn.so.8",
        ),
        (
            "Collecting x\n" * 50 + "ERROR: No matching distribution found for x",
            "",
            "ERROR: No matching distribution found for x",
        ),
        (STEP + "{'loss': nan}", "BadLoss", "loss is nan"),
        (STEP + "{'loss': '0', 'grad_norm': 'nan'}\n" * 3, "BadLoss", "grad_norm is nan"),
        (STEP + "step 9 loss=0.0000\n" * 3, "BadLoss", "loss is zero"),
        ("{'loss': 2.1, 'grad_norm': 0.0}\n" * 3, "BadLoss", "grad_norm is zero"),
        (("{'loss': nan}\n" + STEP) * 3, "BadLoss", "loss is nan"),
        (f"{BAR[:-1]}, loss=nan]", "BadLoss", "loss is nan"),
    ],
)
def test_other_kinds_of_failure(text, exception, headline):
    root = parsed(text).failure.root
    assert (root.exception, root.headline) == (exception, headline)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "hello",
        STEP * 50 + "{'train_loss': 1.2}",
        "{'loss': 2.0, 'grad_norm': nan}\n" * 2 + STEP * 3,
        "{'loss': 0.0, 'grad_norm': 0.4, 'reward': 0.2}\n" * 5,
        "x.py:1: FutureWarning: this is not supported any more\n  warnings.warn(",
        "INFO: 0 errors, word error rate 0.1\nDone, exit code 0",
        "The knight was Killed by a dragon\n" + STEP,
        "torch==2.8.0\nexceptiongroup==1.2.0\nasync-timeout==4.0.3",
        "- `transformers` version: 5.2.0\n- Accelerate config: \tnot found\n- DeepSpeed version: not installed",
        "- `Accelerate` version: 1.6.0\n- `Accelerate` default config:\n\tNot found",
        "PyTorch version: 2.6.0\nCUDA runtime version: No CUDA\nVulnerability Mds:   Not affected",
    ],
)
def test_a_healthy_log_has_no_failure(text):
    assert parsed(text).failure is None


@pytest.mark.parametrize("message", ["Error loading the model: not found", "nvcc: not found"])
def test_an_absence_outside_a_report_on_the_environment_is_a_failure(message):
    assert parsed(f"Starting\n{message}").failure.message == message


def test_a_refusal_by_argparse_is_found_under_any_program_name():
    message = "Accelerate launch command: error: unrecognized arguments: --torch_dtype"
    assert parsed("usage: a [-h]\n" + "   [--flag FLAG]\n" * 60 + message).failure.message == message


def test_what_was_being_handled_is_kept_but_is_not_the_root():
    log = parsed(raised("KeyError: 'cache'") + HANDLING + PLAIN)
    assert (log.failure.root.headline, log.clues[0].headline) == (HEADLINE, "KeyError: 'cache'")


def test_a_vague_failure_keeps_the_line_behind_it_once():
    assertion = "Loss.cu:250: block: [0,0,0], thread: [{},0,0] Assertion `t >= 0 && t < n_classes` failed."
    text = (
        "\n".join(map(assertion.format, range(64)))
        + "\n"
        + raised("RuntimeError: CUDA error: device-side assert triggered")
    )
    assert parsed(text).failure.preceded_by == (assertion.format(0),)


def test_the_excerpt_reads_back():
    log = parsed(SHAPES["lazy import"])
    assert parsed(log.excerpt).failure == log.failure


PROGRAMS = {
    "chain": "try: fail()\nexcept ValueError as error: raise RuntimeError('Failed to import') from error",
    "pool": "import multiprocessing\nif __name__ == '__main__': multiprocessing.Pool(1).apply(fail)",
    "group": "try: fail()\nexcept ValueError as error: kept = error\nraise ExceptionGroup('tasks', [kept])",
    "rich": "import rich.traceback; rich.traceback.install(width=50, show_locals=True); fail()",
}


def log_from_running(folder, code, *launcher):
    library = folder / "a-rather-long-name" / "site-packages" / "peft"
    library.mkdir(parents=True)
    (library / "__init__.py").write_text("def fail():\n    rank = 8\n    raise ValueError('the adapter is broken')\n")
    (folder / "train.py").write_text(
        f"import sys; sys.path.insert(0, {str(library.parent)!r})\nfrom peft import fail\n{code}"
    )
    with (folder / "log").open("w") as log:
        subprocess.run([sys.executable, *launcher, "train.py"], cwd=folder, stdout=log, stderr=log)
    return read_log(str(folder / "log"))


@pytest.mark.parametrize("program", PROGRAMS)
def test_real_tracebacks(tmp_path, program):
    if program == "group" and sys.version_info < (3, 11):
        pytest.skip("exception groups came with Python 3.11")
    root = log_from_running(tmp_path, PROGRAMS[program]).failure.root
    assert (root.headline, str(root.frames[-1])) == (HEADLINE, "peft/__init__.py:3 in fail")


def test_a_real_segfault_keeps_its_stack(tmp_path):
    failure = log_from_running(tmp_path, "import ctypes; ctypes.string_at(0)", "-X", "faulthandler").failure
    assert (failure.headline, str(failure.frames[-1])) == ("killed by SIGSEGV", "train.py:3 in <module>")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "headline"), [("fail()", HEADLINE), ("os.kill(os.getpid(), 9)", "killed by SIGKILL")]
)
def test_a_real_torchrun_with_one_failing_rank(tmp_path, fault, headline):
    code = f"import os, torch.distributed as d\nd.init_process_group('gloo')\nif d.get_rank(): {fault}\nd.barrier()"
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    assert log_from_running(tmp_path, code, *launcher).failure.root.headline == headline


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_a_log_as_it_is_saved(tmp_path, encoding):
    (tmp_path / "log").write_bytes(f"{PLAIN}\n\n\ncafé".replace("\n", "\r\n").encode(encoding))
    assert read_log(str(tmp_path / "log")).failure == parsed(PLAIN).failure


def test_a_compressed_log_is_named_as_such(tmp_path):
    (tmp_path / "log").write_bytes(gzip.compress(PLAIN.encode()))
    with pytest.raises(EnvdoctorError, match="compressed"):
        read_log(str(tmp_path / "log"))


@pytest.mark.parametrize(
    "noise", ["INFO: waiting for a peer, last error: none " + "." * 200 + "\n", BAR * 9 + "\r", BAR]
)
def test_a_failure_deep_in_a_large_log_is_found_in_bounded_memory(tmp_path, noise):
    half = noise * (6_000_000 // len(noise))
    (tmp_path / "log").write_text(half + PLAIN + half + "\n" + TORCHRUN_REPORT.format(1), encoding="utf-8", newline="")
    tracemalloc.start()
    try:
        failure = read_log(str(tmp_path / "log")).failure
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (failure.root.headline, len(failure.frames)) == (HEADLINE, len(FRAMES))
    assert peak < 10_000_000


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.lists(st.sampled_from(sorted({*"".join(SHAPES.values()).splitlines()})) | st.text(max_size=20), max_size=40))
def test_any_jumble_is_read_and_an_excerpt_comes_with_each_failure(lines):
    log = parse_log(lines, "the log")
    if log.failure and log.failure.message:
        assert log.excerpt


def test_a_failure_among_many_repeated_tracebacks_is_found(tmp_path):
    half = ("Exception ignored in: <f>\n" + raised("OSError: gone")) * 8000
    (tmp_path / "log").write_text(half + PLAIN + half)
    assert read_log(str(tmp_path / "log")).failure.headline == HEADLINE


def test_an_endless_chain_keeps_a_bounded_depth():
    assert len(parsed(CAUSED.join([PLAIN] * 1500)).failure.chain()) <= 8
