"""Matches the escape sequences and invisible characters that are left in text copied from a terminal."""

import re

# The escape byte may be spelled out, replaced or lost.
INVISIBLE = re.compile(
    r"""
      (?: \x1b | \^\[ | \\u001b | \\x1b | \\033 | \#033 | \ufffd | \u241b ) \[ [\d;?]{0,30} [A-Za-z]  # colour, cursor
    | \[ \d{1,2} (?: ;\d{1,3} ){0,8} m (?!\])               # a colour that has lost its escape byte
    | \x1b\]8; [^\x1b\x07]{0,500} (?: \x1b\\ | \x07 )       # a hyperlink
    | [\x00\x08\ufeff\u200b]                                # NUL, backspace, byte order mark, zero-width space
    """,
    re.VERBOSE,
)
