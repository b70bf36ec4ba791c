import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from fasttext_app.cli import console, groups, options
from fasttext_app.files import check_outputs, replacing

log = logging.getLogger(__name__)


@groups.takes(reading=groups.WEIGHTED, settings=groups.FEATURES | groups.TRAINING)
def tune(
    inputs: options.Labelled,
    out: options.NewModel,
    seconds: Annotated[float, Option(help="The time for the search and the final training.")] = 60,
    valid: options.Valid = None,
    config: options.ConfigFile = None,
    config_out: Annotated[
        Path | None,
        Option(metavar="FILE", help="For the winning settings. By default MODEL as .toml."),
    ] = None,
    *,
    reading: groups.Flags,
    settings: groups.Flags,
) -> None:
    """Search for the best settings, and train with them. Those that you give stay fixed."""
    from fasttext_app import api

    held, flags = options.validation(valid), reading | settings
    config_out = config_out or out.with_suffix(".toml")
    check_outputs([out, config_out], [*inputs, held, config, *flags.values()])
    with console.progress_bar() as progress:
        model, winner = api.tune(
            inputs, seconds=seconds, valid=held, config=config, progress=progress, **flags
        )
    model.save(out)
    with replacing(config_out) as draft:
        draft.write_text(winner, "utf-8")
    print(winner, end="")
    log.info(f"Wrote {out} and {config_out}.")
