import logging
from dataclasses import replace
from typing import Annotated

from typer import Option

from fasttext_app.cli import console, groups, options
from fasttext_app.storage.outputs import MODEL, check_outputs, readers_of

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
        list[str] | None,
        Option(metavar="INPUT", help="Labelled text, to compare and calibrate on. Repeatable."),
    ] = None,
    max_loss: Annotated[
        float,
        Option(metavar="POINTS", help="Refuse to lose more accuracy than this, out of 100."),
    ] = 5.0,
    threads: options.Threads = None,
    verify: options.Verify = True,
    *,
    reading: groups.Values,
) -> None:
    """Make a model small, by folding, pruning and quantising it."""
    from fasttext_app.api.arguments import examples_for, source_of
    from fasttext_app.evaluation.tables import written
    from fasttext_app.export.compression import compress as compression
    from fasttext_app.model.file import save
    from fasttext_app.model.loading import load_classifier
    from fasttext_app.native.threads import thread_count

    inputs = [*(valid or ()), reading["labels_file"]]
    check_outputs([out], [model, *inputs])
    MODEL.check(out)
    classifier = load_classifier(model, verify)
    data = source_of(valid, None, examples_for(classifier, reading)) if valid else None
    small, loss, before, after = compression.compress(
        classifier, size, data, thread_count(threads), max_loss
    )
    save(replace(small, readers=small.readers & readers_of(inputs)), out)
    rows = [("", "before", "after"), ("bytes", *(f"{f.stat().st_size:,}" for f in (model, out)))]
    if before and after:
        old, new = before.headline(), after.headline()
        rows += [(name, written(old[name]), written(new[name])) for name in old if name in new]
    console.print_table(rows, "left", "right", "right")
    estimate = "" if valid else f" It loses an estimated {loss:.1f} points of accuracy."
    log.info(f"Wrote {out}.{estimate}")
