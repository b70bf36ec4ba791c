"""Users' text and labels, made safe to show."""

import re

# Control characters, and those that turn the writing direction of whatever follows.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """On one line, with any other control character spelled out, as in `\\x1b`."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], re.sub("[\t\n\r]", " ", text))
