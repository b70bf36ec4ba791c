import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from fasttext_app.cli import console, groups, options
from fasttext_app.files import check_outputs

log = logging.getLogger(__name__)


@groups.takes(reading=groups.WEIGHTED, settings=groups.FEATURES | groups.TRAINING)
def train(
    inputs: options.Labelled,
    out: options.NewModel,
    valid: options.Valid = None,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write the validation results as a page.")
    ] = None,
    refit: Annotated[
        bool, Option("--refit", help="After validating, train again on all the data.")
    ] = False,
    config: options.ConfigFile = None,
    *,
    reading: groups.Flags,
    settings: groups.Flags,
) -> None:
    """Train a classifier on labelled text."""
    from fasttext_app import api

    held, flags = options.validation(valid), reading | settings
    check_outputs([out, report], [*inputs, held, config, *flags.values()])
    with console.progress_bar() as progress:
        model = api.train(
            inputs,
            valid=held,
            refit=refit,
            report=report,
            config=config,
            progress=progress,
            **flags,
        )
    model.save(out)
    log.info(f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB).")
