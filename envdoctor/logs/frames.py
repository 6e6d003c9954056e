"""A frame in each of the styles that Python, IPython and Rich print."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile

from envdoctor.frameworks import FRAMEWORKS, PUBLIC_FRAMEWORKS
from envdoctor.libraries.table import Trait, modules_with
from envdoctor.logs.cleaning import Line
from envdoctor.model.failure import Frame

HEADER = "Traceback (most recent call last)"

_STYLES = [
    re.compile(pattern)
    for pattern in (
        r'[\s|`]{0,80}File "([^"]{1,500})", line (\d{1,9})(?:,? in (\S{1,200}))?',
        r"\s{0,80}File (\S[^\n]{0,500}?):(\d{1,9})(?:, in ([^\s(]{1,200})|\s*$)",
        r"\s{0,80}(Cell) In ?\[\d{0,6} ?\], line (\d{1,9})()",
        r"\s{0,80}((?:[/~<]|[A-Za-z]:\\)[^\n]{1,500}?(?:\.pyx?|>))() in ([\w<][^\s(]{0,200})",
    )
]
_BOXED_FRAME = re.compile(r"(.{1,600}):(\d{1,9}) ?in ?(\S{1,200})")
_BOXED_SOURCE = re.compile(r"(?:[❱>] {1,6})?\d{1,9}(?: |$)|[│╭╰┌└]")
_CRASHED_THREAD = re.compile(r"(?:Current thread|Stack) .{0,60}\(most recent call first")
_INSTALLED = re.compile(r"(.*(?:site|dist)-packages)/(.+)")
_STANDARD = re.compile(r"/lib(?:64)?/python\d[^/]*/|/Lib/|^<frozen ")
_LIBRARIES = "|".join(
    (
        *modules_with(Trait.STACK),
        *("transformers_modules", "huggingface_hub", "triton", "vllm"),
        *(module for framework in PUBLIC_FRAMEWORKS for module in framework.modules),
        *(companion.replace("-", "_") for framework in PUBLIC_FRAMEWORKS for companion in framework.companions),
    )
)
_GENERATED = "|".join(
    ("transformers_modules", *(name for framework in FRAMEWORKS for name in framework.generated_folders))
)
_CHECKOUT = re.compile(rf"(?:.*/)?((?:{_LIBRARIES})/(?!examples/|scripts/|tests/|recipes/).+)")
_REMOTE_CODE = re.compile(rf".*/((?:{_GENERATED})/.+)")


def frame_in(text: str) -> Frame | None:
    """The frame that this line is, with its whole path in forward slashes."""
    if "File " not in text and " in " not in text and "Cell " not in text:
        return None
    for style in _STYLES:
        if found := style.match(text):
            path = re.sub(r"[\\/]+", "/", found[1])
            path = re.sub(r"(?<=[a-z])_init_\.py$|/_?init_?\.py$", "/__init__.py", path)  # Markdown ate them
            return Frame(path, int(found[2] or 0), (found[3] or "<module>").rpartition(".")[2] or "<module>")
    return None


def site_folder(frame: Frame) -> str | None:
    installed = _INSTALLED.match(frame.file)
    return installed[1] if installed else None


def shortened(frames: Iterable[Frame]) -> tuple[Frame, ...]:
    """A library's files start at its package. The user's own keep just their name, and Python's are dropped."""
    return tuple(Frame(file, frame.line, frame.function) for frame in frames if (file := _short(frame.file)))


def _short(path: str) -> str | None:
    if installed := _INSTALLED.match(path):
        return installed[2]
    if _STANDARD.search(path) or path == "<string>":
        return None
    library = _REMOTE_CODE.match(path) or _CHECKOUT.match(path)
    return library[1] if library else path.rpartition("/")[2]


def crash_stack(lines: Sequence[Line]) -> tuple[Frame, ...]:
    """The frames that faulthandler printed for the thread that crashed, turned to have the innermost last."""
    head = next((line for line in lines if _CRASHED_THREAD.search(line.text)), None)
    below = (line for line in lines[head.number + 1 :] if line.writer == head.writer) if head else ()
    frames = takewhile(bool, (frame_in(line.text) for line in islice(below, 200)))
    return shortened(filter(None, frames))[::-1]


def unboxed(lines: Iterable[Line]) -> Iterator[Line]:
    """One writer's lines, with Rich's boxes rewritten as plain tracebacks."""
    inside, wrapped = False, ""
    for line in lines:
        text = line.text.strip()
        if HEADER in text and "─" in text:
            inside, wrapped = True, ""
            yield line._replace(text=f"{HEADER}:")
        elif text.startswith("│") and (inside or text.endswith("│")):
            row = text[1:].removesuffix("│").strip()
            starts = not _BOXED_SOURCE.match(row) and re.search(r"[/\\<]|\.py", row)
            wrapped = wrapped + row if row and (wrapped or starts) and len(wrapped) < 800 else ""
            if frame := _BOXED_FRAME.fullmatch(wrapped):
                wrapped = ""
                yield line._replace(text=f'  File "{frame[1]}", line {frame[2]}, in {frame[3]}')
            elif not inside and not wrapped and not _BOXED_SOURCE.match(row):
                yield line  # some other table
        elif text.startswith(("╰──", "└──")):
            inside = False
        else:
            yield line
