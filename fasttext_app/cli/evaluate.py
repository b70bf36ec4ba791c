import json
from pathlib import Path
from typing import Annotated

from typer import Option

from fasttext_app.cli import console, groups, options
from fasttext_app.storage.outputs import check_outputs


@groups.takes(reading=groups.EXAMPLES)
def evaluate(
    model: options.ModelFile,
    inputs: options.Labelled,
    k: Annotated[int | None, options.K] = None,
    threshold: Annotated[float | None, options.THRESHOLD] = None,
    against: Annotated[
        Path | None,
        Option(
            metavar="OLD",
            parser=options.path_or_url,
            help="Show what got better and worse since this model.",
        ),
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Also write a page with plots and mistakes.")
    ] = None,
    as_json: options.Json = False,
    clean: options.Clean = None,
    device: options.Device = None,
    threads: options.Threads = None,
    verify: options.Verify = True,
    *,
    reading: groups.Values,
) -> None:
    """Measure a model on labelled text, and show where it is wrong."""
    from fasttext_app.api import load
    from fasttext_app.cli import display

    check_outputs([report], [model, against])
    new = load(model, verify=verify, device=device, clean=clean)
    old = load(against, verify=verify, device=device, clean=clean) if against else None
    evaluation = new.evaluate(
        inputs, k=k, threshold=threshold, report=report, against=old, threads=threads, **reading
    )
    with console.results(None):
        if as_json:
            print(json.dumps(evaluation.to_dict()))
        else:
            display.print_evaluation(evaluation)
