"""Runs the probes that envdoctor names on standard input, one at a time, and answers in JSON lines."""

from __future__ import annotations

import faulthandler
import gc
import importlib
import json
import os
import queue
import re
import signal
import sys
import threading
import time
from typing import TextIO

from .failure import describe
from .loaded import note_loaded
from .request import RequestFields
from .trial import Outcome, Skip, Trial, require

_BUSY_GPU = re.compile(
    r"busy or unavailable|CUDA out of memory|HIP out of memory|(CUDA|HIP) error: out of memory"
    r"|CUBLAS_STATUS_ALLOC_FAILED"
)
_WANTS_A_GPU = re.compile(r"0 active drivers|Found no NVIDIA driver|No CUDA GPUs are available|No HIP GPUs")


def serve() -> None:
    # The libraries keep the standard streams, but neither can reach the conversation with envdoctor.
    answers, orders = os.fdopen(os.dup(1), "w"), os.fdopen(os.dup(0))
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    faulthandler.enable(all_threads=False)
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.register(signal.SIGTERM, all_threads=False, chain=True)
    gc.set_threshold(200_000)  # collecting during the imports is a sixth of their time

    requests: queue.Queue[RequestFields] = queue.Queue()
    threading.Thread(target=_listen, args=(orders, requests), daemon=True).start()

    def say(**message: object) -> None:
        print("\n@envdoctor", json.dumps(message), file=answers, flush=True)

    while True:
        request = requests.get()
        os.chdir(request["folder"])
        started = time.monotonic()
        outcome = attempt(request["probe"].replace("-", "_"), Trial(request, say))
        say(seconds=round(time.monotonic() - started, 2), **outcome)


def _listen(orders: TextIO, requests: queue.Queue[RequestFields]) -> None:
    for line in orders:
        requests.put(json.loads(line))
    # envdoctor has gone, so nobody else will end a probe that hangs.
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


def _noted(trial: Trial) -> bool:
    """May the result be kept?"""
    try:
        note_loaded(trial.request["scratch"])
    except OSError:
        return False
    return True


def attempt(module: str, trial: Trial) -> dict[str, object]:
    try:
        require(*trial.request["required"])
        probe = importlib.import_module(f"..{module}", __package__)
        return {"status": "passed", "detail": probe.run(trial), "lasting": trial.lasting and _noted(trial)}
    except Outcome as outcome:
        return outcome.fields
    except Skip as skip:
        return {"status": "skipped", "detail": str(skip), "lasting": skip.lasting and _noted(trial)}
    except BaseException as error:  # some libraries call sys.exit() when they cannot load
        failure = describe(error)
        if _BUSY_GPU.search(json.dumps(failure)):
            return {"status": "skipped", "detail": "the GPU is busy, full or in exclusive use", "spoilt": True}
        if trial.target != "gpu" and trial.built_for_gpu and _WANTS_A_GPU.search(json.dumps(failure)):
            return {"status": "skipped", "detail": "a library will not load without a GPU", "spoilt": True}
        return {"status": "failed", "failure": failure}
