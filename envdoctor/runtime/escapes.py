"""What a terminal leaves in copied text, though it showed none of it."""

import re

# The escape byte may be spelled out, replaced or lost.
INVISIBLE = re.compile(
    r"(?:\x1b|\^\[|\\u001b|\\x1b|\\033|#033|\ufffd|\u241b)\[[\d;?]{0,30}[A-Za-z]|\[\d{1,2}(?:;\d{1,3}){0,8}m(?![\]])"
    r"|\x1b\]8;[^\x1b\x07]{0,500}(?:\x1b\\|\x07)|[\x00\x08\ufeff\u200b]"
)
