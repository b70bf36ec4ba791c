"""Markdown tables, and the marked blocks of a page."""

import re

OPENING = "<!-- benchmarks: "
CLOSING = "<!-- /benchmarks -->"
_BLOCK = re.compile(rf"{OPENING}(\w+) -->(?:(?!{OPENING}).)*?{CLOSING}", re.DOTALL)


def table(header, rows):
    first, *others = ("| " + " | ".join(map(str, row)) + " |" for row in (header, *rows))
    return "\n".join([first, "|---" * len(header) + "|", *others])


def filled(page, content):
    """The page with `content(NAME)` between each `<!-- benchmarks: NAME -->` and its closing."""
    text, count = _BLOCK.subn(
        lambda found: f"{OPENING}{found[1]} -->\n\n{content(found[1])}\n\n{CLOSING}", page
    )
    if count != page.count(OPENING):
        raise ValueError(f"Each line `{OPENING}NAME -->` needs a line `{CLOSING}` after it.")
    return text
