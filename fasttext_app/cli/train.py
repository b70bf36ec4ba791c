import logging
import os
from pathlib import Path
from typing import Annotated

from typer import Option

from fasttext_app.cli import console, groups, options
from fasttext_app.errors import UserError
from fasttext_app.storage.outputs import MODEL, check_outputs

log = logging.getLogger(__name__)


@groups.takes(reading=groups.WEIGHTED, settings=groups.FEATURES | groups.TRAINING | groups.LIMITS)
def train(
    out: options.NewModel,
    inputs: options.LabelledOrNone = None,
    valid: options.Valid = None,
    report: Annotated[
        Path | None,
        Option(
            metavar="FILE.html", help="Write a report on the validation data. It needs --valid."
        ),
    ] = None,
    refit: Annotated[
        bool, Option("--refit", help="After validating, train again on all the data.")
    ] = False,
    init: Annotated[
        Path | None,
        options.setting(
            "Continue training this model.", "MODEL", "Running", parser=options.path_or_url
        ),
    ] = None,
    verify: options.Verify = True,
    checkpoint: Annotated[
        Path | None,
        options.setting("Save checkpoints here, and resume from them.", "DIR", "Running"),
    ] = None,
    log_dir: Annotated[
        Path | None, options.setting("Write curves for TensorBoard.", "DIR", "Running")
    ] = None,
    teacher: options.Teacher = None,
    unlabelled: options.Unlabelled = None,
    label_names: options.LabelNames = None,
    config: options.ConfigFile = None,
    *,
    reading: groups.Values,
    settings: groups.Values,
) -> None:
    """Train a model on labelled text."""
    from fasttext_app import api
    from fasttext_app.training.checkpoint import FILE

    validation = options.validation(valid)
    flags = reading | settings
    files = [flags["labels_file"], flags["tokenizer_model"], label_names, teacher, config]
    check_outputs([out, report], [*(inputs or ()), *(valid or ()), *(unlabelled or ()), *files])
    MODEL.check(out)
    for folder in filter(None, (checkpoint, log_dir)):
        if out.resolve() in (folder.resolve(), (folder / FILE).resolve()):
            raise UserError(f"{out} is also where {folder} keeps its files. Name another --out.")
    distributed = "LOCAL_RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"
    is_main_process = not distributed or os.environ.get("RANK") == "0"  # torchrun sets all three.
    if not is_main_process:
        console.be_quiet(logging.ERROR)
    with console.progress_bar() as progress:
        model = api.train(
            options.required(inputs, teacher),
            valid=validation,
            refit=refit,
            report=report,
            init=init,
            verify=verify,
            checkpoint=checkpoint,
            log_dir=log_dir,
            distributed=distributed,
            teacher=teacher,
            unlabelled=unlabelled or None,
            label_names=label_names,
            config=config,
            progress=progress,
            **flags,
        )
    if is_main_process:
        model.save(out)
        log.info(f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB).")
