import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from fasttext_app.cli import console, groups, options
from fasttext_app.storage.outputs import MODEL, TUNED_SETTINGS, check_outputs

log = logging.getLogger(__name__)


@groups.takes(reading=groups.WEIGHTED, settings=groups.FEATURES | groups.TRAINING)
def tune(
    out: options.NewModel,
    inputs: options.LabelledOrNone = None,
    seconds: Annotated[
        float, Option(metavar="N", help="The time for the search and the final training.")
    ] = 60,
    valid: options.Valid = None,
    teacher: options.Teacher = None,
    unlabelled: options.Unlabelled = None,
    label_names: options.LabelNames = None,
    config: options.ConfigFile = None,
    config_out: Annotated[
        Path | None,
        Option(metavar="FILE", help="For the winning settings. By default MODEL as .toml."),
    ] = None,
    *,
    reading: groups.Values,
    settings: groups.Values,
) -> None:
    """Search for the best settings, and train with them. Those that you give stay fixed."""
    from fasttext_app import api

    validation = options.validation(valid)
    flags = reading | settings
    config_out = config_out or out.with_suffix(".toml")
    files = [flags["labels_file"], flags["tokenizer_model"], label_names, teacher, config]
    check_outputs([out, config_out], [*(inputs or ()), *(valid or ()), *(unlabelled or ()), *files])
    MODEL.check(out)
    TUNED_SETTINGS.check(config_out)
    with console.progress_bar() as progress:
        model = api.tune(
            options.required(inputs, teacher),
            seconds=seconds,
            config_out=config_out,
            valid=validation,
            teacher=teacher,
            unlabelled=unlabelled or None,
            label_names=label_names,
            config=config,
            progress=progress,
            **flags,
        )
    model.save(out)
    print(config_out.read_text("utf-8"), end="")
    log.info(f"Wrote {out} and {config_out}.")
