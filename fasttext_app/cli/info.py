import json
from typing import Annotated

from typer import Option

from fasttext_app.cli import options
from fasttext_app.config import show

_LABELS_SHOWN = 20


def info(
    model: options.ModelFile,
    verify: Annotated[
        bool, Option("--verify", help="Read the whole file and compare it with its checksum.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Show a model's labels, sizes and settings."""
    from fasttext_app import api
    from fasttext_app.evaluation.printable import printable
    from fasttext_app.model.file import is_fasttext

    facts = api.load(model, verify=verify).info()
    if as_json:
        print(json.dumps(facts))
        return
    labels = facts["labels"]
    names = printable(", ".join(labels[:_LABELS_SHOWN])) + ", …" * (len(labels) > _LABELS_SHOWN)
    verdict = ", weights finite" if is_fasttext(model) else ", checksum correct"
    rows = {
        "size": f"{model.stat().st_size / 1e6:.1f} MB" + verdict * verify,
        "labels": f"{len(labels):,}: {names}" if labels else "none: it only gives vectors",
        "words": f"{facts['words']:,}",
        "tables": ", ".join(f"{rows:,} × {width}" for rows, width in facts["tables"]),
        "folded": show(facts["folded"]),
    }
    rows |= {name: show(value) for name, value in facts["settings"].items() if value is not None}
    for name, value in rows.items():
        print(f"{name:<17}{value}")
