"""The line that names an exception. A match has the type, the type that it wraps if any, and the message."""

import re

_ENDINGS = "Error|Exception|Interrupt|ExceptionGroup|SystemExit|StopIteration|NotFound|Failed|RemoteTraceback"
_MODULE = r"(?:[A-Za-z_][\w<>]{0,60}\.){0,12}"
_TYPED = re.compile(
    rf"[\s|`*\"']{{0,80}}{_MODULE}((?:[A-Z_]\w{{0,80}})?(?:{_ENDINGS}))(?:\((\w{{1,80}})\))?(?::(?!:)(.*)|$)"
)
# Below frames, a name needs no such ending: `torch._dynamo.exc.Unsupported`, `OutOfResources`, `socket.timeout`.
_ANY_TYPE = re.compile(
    r"\s{0,80}(?:(?:[a-z_]\w{0,60}\.){1,12}(?=[A-Z]|\w{0,20}(?:error|timeout))|(?=[A-Z][a-z]{1,30}[A-Z][a-z]))"
    r"(\w{1,80})()(?::(?!:)(.*)|$)"
)
_WITHIN_LINE = re.compile(r"(?<![\w.])" + _MODULE + r"([A-Z]\w{1,80}(?:Error|Exception))(): (.+)")
_NOT_TYPES = ("Error", "Failed", "NotFound")
HARMLESS = re.compile(r"Exception ignored|--- Logging error|Error in atexit|\bWARN(?:ING)?\b|Warning: ")
# A line that introduces a traceback which the program goes on after.
EXCUSE = re.compile(r"Exception ignored|--- Logging error|Error in atexit|\bWARN(?:ING)?\b.*:$")
REASSURANCE = re.compile(
    r"(?i:\b(?:be|is|are|was|were)(?: safely)? ignored\b|\b(?:can|may|safe to|safely|please) (?:safely )?ignore\b"
    r"|\b(?:harmless|benign|non-?fatal|nothing to worry)\b|\bnot (?:an? )?(?:error|problem|fatal)\b"
    r"|\b(?:this|that|which|it) (?:is|was) (?:expected|normal|fine)\b)"
)
_LOGGED_IN_PASSING = re.compile(rf"{HARMLESS.pattern}|\b(?:INFO|DEBUG)\b|{REASSURANCE.pattern}")


def type_below_frames(text: str, frame_indent: int, announced: str) -> re.Match[str] | None:
    """`announced` is the type that IPython named above the frames."""
    other = None if indent(text) > frame_indent else _ANY_TYPE.match(text)  # else it is a frame's source line
    if other and (other[3] is not None or indent(text) < frame_indent):
        return other
    return re.match(rf"({announced})():(.*)", text) if announced else None


def type_within_line(text: str) -> re.Match[str] | None:
    """In a logger's line or in a sentence."""
    if ("Error: " in text or "Exception: " in text) and not _LOGGED_IN_PASSING.search(text):
        return _WITHIN_LINE.search(text)
    return None


def type_at_start(text: str, *, in_traceback: bool) -> re.Match[str] | None:
    """A name with one of the usual endings, such as `Error`."""
    typed = _TYPED.match(text)
    if typed and (typed[1] not in _NOT_TYPES or (in_traceback and "." in text.partition(":")[0])):
        return typed if in_traceback or typed[3] is not None or not indent(text) else None
    return None


def message_in(typed: re.Match[str]) -> str:
    """Where the exception stands in a Markdown code span, its message ends with that."""
    message, before = (typed[3] or "").strip(), typed.string[: typed.start(1)]
    return (message.rpartition("`")[0].rstrip("`") or message) if before.endswith("`") else message


def indent(text: str) -> int:
    return len(text) - len(text.lstrip(" \t|"))
