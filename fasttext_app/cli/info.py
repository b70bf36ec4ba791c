import json

from fasttext_app.cli import console, options
from fasttext_app.config import show

_LABELS_SHOWN = 20


def info(
    model: options.ModelFile,
    verify: options.Verify = True,
    as_json: options.Json = False,
) -> None:
    """Show a model's labels, sizes and settings."""
    from fasttext_app import api
    from fasttext_app.model.file import is_fasttext

    details = api.load(model, verify=verify).info()
    if as_json:
        print(json.dumps(details))
        return
    labels = details["labels"]
    names = ", ".join(labels if len(labels) <= _LABELS_SHOWN else [*labels[:_LABELS_SHOWN], "…"])
    from fasttext_app.tasks.choice import TASKS

    output = TASKS[details["task"]].gives
    rows = {
        "size": f"{model.stat().st_size / 1e6:.1f} MB",
        "labels": f"{len(labels):,}: {names}" if labels else f"none: it gives {output}",
        "words": f"{details['words']:,}",
        "tables": ", ".join(f"{rows:,} × {width}" for rows, width in details["tables"]),
        "calibrated": show(details["calibrated"]),
        "folded": show(details["folded"]),
    }
    if verify:
        rows["size"] += ", weights finite" if is_fasttext(model) else ", checksum correct"
    rows |= {name: show(value) for name, value in details["settings"].items() if value is not None}
    console.print_table(rows.items(), "left", "left")
