"""What can be learnt from a worker that died or hung, by the stack that faulthandler printed."""

import re
import signal

from envdoctor.model.failure import Failure, Frame

# Below site-packages, or in a checkout of one of the libraries.
_LIBRARY_FRAME = re.compile(
    r'File "(?:.*(?:site|dist)-packages/|.*/(?=(?:torch|transformers|peft|accelerate|bitsandbytes|trl)/))'
    r'(.+)", line (\d+) in (.+)'
)
_SIGNALS = {
    "SIGSEGV": "segmentation fault",
    "SIGABRT": "aborted",
    "SIGBUS": "bus error",
    "SIGILL": "illegal instruction; a library was built for another processor",
    "SIGKILL": "killed, most often for lack of memory",
}


def frames_in(last_words: str) -> tuple[Frame, ...]:
    """The library frames of the last stack printed, innermost last."""
    stack = last_words.rpartition("(most recent call first):")[2].replace("\\", "/")
    found = [Frame(file, int(line), name) for file, line, name in _LIBRARY_FRAME.findall(stack)]
    return tuple(frame for frame in reversed(found) if not frame.file.startswith("envdoctor/"))


def death(status: int | None, last_words: str) -> Failure:
    said = last_words.partition("Fatal Python error")[0].strip().rpartition("\n")[2][:300]
    if status is not None and -status in set(signal.Signals):
        name = signal.Signals(-status).name
        # Only an abort is announced on the line before it.
        message = _SIGNALS.get(name, "ended by a signal") + (f": {said}" if said and name == "SIGABRT" else "")
        return Failure(name, message, frames_in(last_words))
    return Failure("ProcessExit", f"the interpreter exited with status {status}" + (f": {said}" if said else ""))
