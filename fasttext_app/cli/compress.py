import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from fasttext_app.cli import console, groups, options
from fasttext_app.storage.files import check_outputs

log = logging.getLogger(__name__)


@groups.takes(reading=groups.EXAMPLES)
def compress(
    model: options.ModelFile,
    out: options.NewModel,
    size: Annotated[
        str | None,
        Option("--size", metavar="SIZE", help="The most that the file may take, such as 1MB."),
    ] = None,
    valid: Annotated[
        Path | None,
        Option(metavar="INPUT", help="Labelled text, to compare and calibrate the models on."),
    ] = None,
    threads: options.Threads = None,
    verify: options.Verify = True,
    *,
    reading: groups.Values,
) -> None:
    """Make a model small, by folding, pruning and quantising it."""
    from fasttext_app.api.arguments import examples_for, source_of
    from fasttext_app.evaluation.tables import written
    from fasttext_app.export.compression import compress as compression
    from fasttext_app.loading import load_classifier
    from fasttext_app.model.file import save
    from fasttext_app.native.threads import thread_count

    check_outputs([out], [model, valid, *reading.values()])
    classifier = load_classifier(model, verify)
    data = source_of(valid, None, examples_for(classifier, reading)) if valid else None
    small, before, after = compression.compress(classifier, size, data, thread_count(threads))
    save(small, out)
    rows = [("", "before", "after"), ("bytes", *(f"{f.stat().st_size:,}" for f in (model, out)))]
    if before and after:
        old, new = before.headline(), after.headline()
        rows += [(name, written(old[name]), written(new[name])) for name in old if name in new]
    console.print_table(rows, "left", "right", "right")
    log.info(f"Wrote {out}.")
