"""Markdown tables, and their marked places in the manual."""


def table(header, rows):
    first, *others = ("| " + " | ".join(map(str, row)) + " |" for row in (header, *rows))
    return "\n".join([first, "|---" * len(header) + "|", *others])


def verdicts(checks):
    """The table of what `Bench.check` returned."""
    return table(["what", "figure", "target", "result", "note"], checks)


def rewrite(page, part, content):
    """Replace what stands between the part's markers, and nothing else."""
    opening, closing = f"<!-- {part} -->", f"<!-- /{part} -->"
    before, _, rest = page.read_text("utf-8").partition(opening)
    _, found, after = rest.partition(closing)
    if not found:
        raise ValueError(f"{page} needs the line {opening}, and {closing} after it.")
    page.write_text(f"{before}{opening}\n\n{content}\n\n{closing}{after}", "utf-8")
