"""Reads stack frames in the styles that Python, IPython, Rich and faulthandler print."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile

from envdoctor.frameworks import FRAMEWORKS, PUBLIC_FRAMEWORKS
from envdoctor.libraries.table import Trait, modules_with
from envdoctor.logs.cleaning import LogLine
from envdoctor.model.failure import Frame

HEADER = "Traceback (most recent call last)"

# The groups are the file, the line and the function.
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
_STANDARD_LIBRARY = re.compile(r"/lib(?:64)?/python\d[^/]*/|/Lib/|^<frozen ")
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
    """Returns the frame that this line shows, if any. Its path is whole, with forward slashes."""
    if "File " not in text and " in " not in text and "Cell " not in text:
        return None
    for style in _STYLES:
        if match := style.match(text):
            path = re.sub(r"[\\/]+", "/", match[1])
            path = re.sub(r"(?<=[a-z])_init_\.py$|/_?init_?\.py$", "/__init__.py", path)  # Markdown drops underscores
            return Frame(path, int(match[2] or 0), (match[3] or "<module>").rpartition(".")[2] or "<module>")
    return None


def site_folder(frame: Frame) -> str | None:
    """Returns the site-packages folder that holds the frame's file, if any."""
    installed = _INSTALLED.match(frame.file)
    return installed[1] if installed else None


def shorten_paths(frames: Iterable[Frame]) -> tuple[Frame, ...]:
    """Cuts a library's paths to start at its package, and the user's to the file name. Drops Python's own frames."""
    return tuple(Frame(file, frame.line, frame.function) for frame in frames if (file := _short_path(frame.file)))


def _short_path(path: str) -> str | None:
    if installed := _INSTALLED.match(path):
        return installed[2]
    if _STANDARD_LIBRARY.search(path) or path == "<string>":
        return None
    library = _REMOTE_CODE.match(path) or _CHECKOUT.match(path)
    return library[1] if library else path.rpartition("/")[2]


def crash_stack(lines: Sequence[LogLine]) -> tuple[Frame, ...]:
    """Returns the frames that faulthandler printed for the thread that crashed, the innermost last."""
    head = next((line for line in lines if _CRASHED_THREAD.search(line.text)), None)
    if head is None:
        return ()
    below = (line for line in lines[head.number + 1 :] if line.writer == head.writer)
    frames = takewhile(bool, (frame_in(line.text) for line in islice(below, 200)))
    return shorten_paths(filter(None, frames))[::-1]


def without_rich_boxes(lines: Iterable[LogLine]) -> Iterator[LogLine]:
    """Yields one writer's lines, with Rich's boxes rewritten as plain tracebacks."""
    in_box, wrapped_path = False, ""
    for line in lines:
        text = line.text.strip()
        if HEADER in text and "─" in text:
            in_box, wrapped_path = True, ""
            yield line._replace(text=f"{HEADER}:")
        elif text.startswith("│") and (in_box or text.endswith("│")):
            row = text[1:].removesuffix("│").strip()
            starts_path = not _BOXED_SOURCE.match(row) and re.search(r"[/\\<]|\.py", row)
            if row and (wrapped_path or starts_path) and len(wrapped_path) < 800:
                wrapped_path += row  # a long path is wrapped over several rows
            else:
                wrapped_path = ""
            if frame := _BOXED_FRAME.fullmatch(wrapped_path):
                wrapped_path = ""
                yield line._replace(text=f'  File "{frame[1]}", line {frame[2]}, in {frame[3]}')
            elif not in_box and not wrapped_path and not _BOXED_SOURCE.match(row):
                yield line  # some other table
        elif text.startswith(("╰──", "└──")):
            in_box = False
        else:
            yield line
