"""Recognises the line that names an exception.

In every match, group 1 is the type, group 2 is the type that it wraps (as in `RayTaskError(ValueError)`), and group 3
is the message.
"""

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
# Marks a traceback or an error as one that the program continues after.
HARMLESS = re.compile(r"Exception ignored|--- Logging error|Error in atexit|\bWARN(?:ING)?\b|Warning: ")
# A line that introduces a traceback which the program continues after.
HARMLESS_INTRO = re.compile(r"Exception ignored|--- Logging error|Error in atexit|\bWARN(?:ING)?\b.*:$")
# Such as "this can be ignored".
REASSURANCE = re.compile(
    r"(?i:\b(?:be|is|are|was|were)(?: safely)? ignored\b|\b(?:can|may|safe to|safely|please) (?:safely )?ignore\b"
    r"|\b(?:harmless|benign|non-?fatal|nothing to worry)\b|\bnot (?:an? )?(?:error|problem|fatal)\b"
    r"|\b(?:this|that|which|it) (?:is|was) (?:expected|normal|fine)\b)"
)
_LOGGED_IN_PASSING = re.compile(rf"{HARMLESS.pattern}|\b(?:INFO|DEBUG)\b|{REASSURANCE.pattern}")


def type_below_frames(text: str, frame_indent: int, announced_type: str) -> re.Match[str] | None:
    """Matches an exception of any name after a traceback's frames. IPython names `announced_type` above them."""
    if indent(text) <= frame_indent:  # a deeper line is a frame's source code
        match = _ANY_TYPE.match(text)
        if match and (match[3] is not None or indent(text) < frame_indent):
            return match
    return re.match(rf"({announced_type})():(.*)", text) if announced_type else None


def type_within_line(text: str) -> re.Match[str] | None:
    """Matches an exception in the middle of a logger's line or of a sentence."""
    if ("Error: " in text or "Exception: " in text) and not _LOGGED_IN_PASSING.search(text):
        return _WITHIN_LINE.search(text)
    return None


def type_at_start(text: str, *, in_traceback: bool) -> re.Match[str] | None:
    """Matches a line that starts with an exception whose name has a usual ending, such as `Error`."""
    match = _TYPED.match(text)
    if match is None:
        return None
    has_module = "." in text.partition(":")[0]
    if match[1] in _NOT_TYPES and not (in_traceback and has_module):
        return None
    has_message = match[3] is not None
    return match if in_traceback or has_message or not indent(text) else None


def message_in(match: re.Match[str]) -> str:
    """Returns the exception's message. In a Markdown code span, it ends with the span."""
    message = (match[3] or "").strip()
    if match.string[: match.start(1)].endswith("`"):
        return message.rpartition("`")[0].rstrip("`") or message
    return message


def indent(text: str) -> int:
    return len(text) - len(text.lstrip(" \t|"))
