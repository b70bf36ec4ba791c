"""The commands that learn from labelled text: train, tune, check and prepare."""

import json
import logging
import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import fasttext_app
from fasttext_app.cli import console, groups, options

_LLM = "Language model"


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
    reject: Annotated[
        str | None,
        Option(metavar="SHARE", help="Give no label to the least familiar texts, such as 5%."),
    ] = None,
    precision: Annotated[
        float | None, Option(metavar="P", help="Store this as predict's default --precision.")
    ] = None,
    refit: Annotated[
        bool, Option("--refit", help="After validating, train again on all the data.")
    ] = False,
    init: Annotated[
        str | None,
        options.setting("Continue training this model.", "MODEL", "Running"),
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
    llm: Annotated[
        str | None,
        options.setting(
            "Have this OpenAI-compatible chat server label some of --unlabelled.", "URL", _LLM
        ),
    ] = None,
    llm_model: Annotated[str | None, options.setting("Its model's name.", "NAME", _LLM)] = None,
    llm_rows: Annotated[
        int | None, options.setting("The most texts to ask about. Default 1,000.", "N", _LLM)
    ] = None,
    llm_key_env: Annotated[
        str | None, options.setting("The environment variable that holds its key.", "NAME", _LLM)
    ] = None,
    llm_out: Annotated[
        Path | None, options.setting("Save its answers here, to review.", "FILE", _LLM)
    ] = None,
    instructions: Annotated[
        Path | None, options.setting("A rubric for it to follow.", "FILE", _LLM)
    ] = None,
    config: options.ConfigFile = None,
    *,
    reading: groups.Values,
    settings: groups.Values,
) -> None:
    """Train a model on labelled text."""
    distributed = "LOCAL_RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"
    is_main_process = not distributed or os.environ.get("RANK") == "0"  # torchrun sets all three.
    if not is_main_process:
        console.be_quiet(logging.ERROR)
    with console.progress_bar() as progress:
        fasttext_app.train(
            options.required(inputs, teacher, llm),
            out=out,
            valid=options.validation(valid),
            reject=reject,
            precision=precision,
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
            llm=llm,
            llm_model=llm_model,
            llm_rows=llm_rows,
            llm_key_env=llm_key_env,
            llm_out=llm_out,
            instructions=instructions,
            config=config,
            progress=progress,
            **reading,
            **settings,
        )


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
    with console.progress_bar() as progress:
        fasttext_app.tune(
            options.required(inputs, teacher),
            seconds=seconds,
            config_out=config_out,
            out=out,
            valid=options.validation(valid),
            teacher=teacher,
            unlabelled=unlabelled or None,
            label_names=label_names,
            config=config,
            progress=progress,
            **reading,
            **settings,
        )
    print((config_out or out.with_suffix(".toml")).read_text("utf-8"), end="")


@groups.takes(reading=groups.EXAMPLES, settings=groups.CHECKING)
def check(
    inputs: Annotated[
        list[str],
        Argument(
            metavar="INPUT...",
            help="Labelled files, folders, globs or URLs, LABEL=PATH, or - for standard input.",
            show_default=False,
        ),
    ],
    test: Annotated[
        list[str] | None,
        Option(
            metavar="INPUT",
            parser=options.InputName,
            help="Test data, whose texts to look for in the training data. Repeatable.",
        ),
    ] = None,
    top: Annotated[int, Option(metavar="N", help="How many of each finding to list.")] = 10,
    as_json: options.Json = False,
    config: options.ConfigFile = None,
    *,
    reading: groups.Values,
    settings: groups.Values,
) -> None:
    """Report a data set's balance, duplicates, conflicts and likely wrong labels."""
    from fasttext_app.cli import display

    found = fasttext_app.check(
        inputs, test=test or None, top=top, config=config, **reading, **settings
    )
    with console.results():
        if as_json:
            print(json.dumps(asdict(found)))
        else:
            display.print_check(found)


@groups.takes(reading=groups.EXAMPLES, settings=groups.PREPARING)
def prepare(
    inputs: options.Labelled,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    config: options.ConfigFile = None,
    like: Annotated[
        str | None,
        Option(
            metavar="DIR|MODEL",
            help="Reuse these features, as a test split must.",
        ),
    ] = None,
    init: Annotated[
        str | None,
        Option(
            metavar="MODEL",
            help="Prepare for `train --init` with this model.",
        ),
    ] = None,
    shards: Annotated[
        int | None, Option(metavar="N", help="How many shards. By default one for each 64 MB.")
    ] = None,
    *,
    reading: groups.Values,
    settings: groups.Values,
) -> None:
    """Turn labelled text into shuffled TFRecord shards of ids, to train on many times."""
    flags = reading | settings
    fasttext_app.prepare(
        inputs, out=out, like=like, init=init, shards=shards, config=config, **flags
    )
