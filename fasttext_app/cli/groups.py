"""Groups of flags that several commands take."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Annotated, Any

from typer import Option

from fasttext_app.cli.options import option_for, setting
from fasttext_app.config import SETTINGS, Bags, Features, Training

Values = dict[str, Any]  # A group's values by name. A flag that was not given is `None`.


def _input_flag(help: str, metavar: str) -> Any:
    return Annotated[str | None, setting(help, metavar, "Input")]


def _repeated_flag(help: str, metavar: str) -> Any:
    return Annotated[list[str] | None, setting(help, metavar, "Input")]


def _switch(flag: str, help: str) -> Any:
    return Annotated[bool | None, Option(flag, help=help, rich_help_panel="Input")]


def _setting_flags(panel: str, *names: str) -> dict[str, Any]:
    return {
        name: Annotated[SETTINGS[name].types[0] | None, option_for(name, panel)]
        for name in names
        if SETTINGS[name].help
    }


TEXTS = {
    "input_format": _input_flag(
        "fasttext, csv, tsv, jsonl, parquet, arrow, xlsx, tfrecord or documents. By default "
        "the extension's.",
        "FORMAT",
    ),
    "text_column": _repeated_flag(
        "The text's column: a name such as meta.text, or a position from 1. Repeat it for "
        "several, such as a title and a body.",
        "COLUMN",
    ),
    "category_column": _repeated_flag(
        "A column of names or codes, such as a sender or a country. It can be repeated.", "COLUMN"
    ),
    "number_column": _repeated_flag(
        "A column of numbers, such as a price. It can be repeated.", "COLUMN"
    ),
    "no_header": _switch("--no-header", "The first row is data."),
    "delimiter": _input_flag("What separates a CSV's cells. By default it is found.", "CHARACTER"),
    "quote": _input_flag("What encloses a CSV's cells, or none. Default \".", "CHARACTER"),
    "escape": _input_flag(
        "What comes before a quote inside a CSV's cell, such as \\.", "CHARACTER"
    ),
    "sheet": _input_flag(
        "Read only this sheet. By default, all that have the first one's header.", "NAME"
    ),
    "encoding": _input_flag("The text files' encoding. Default UTF-8.", "NAME"),
}
EXAMPLES = TEXTS | {
    "label_column": _repeated_flag(
        "The label's column: a name, or a position from 1. Repeat it for several columns of "
        "labels, or if each label has a column of 0 and 1.",
        "COLUMN",
    ),
    "parent_column": _repeated_flag(
        "For a tree of labels, the column of an upper level. Repeat it from the top level down.",
        "COLUMN",
    ),
    "tree_separator": _input_flag(
        "For a tree of labels, what stands between the levels of a path, such as /.", "TEXT"
    ),
    "empty_means_none": _switch(
        "--empty-means-none", "A text with a blank label is an example to which no label applies."
    ),
    "skip_empty": _switch("--skip-empty", "Leave out the texts with a blank label, however many."),
    "skip_label": _repeated_flag("Leave out the rows with this label. It can be repeated.", "NAME"),
    "none_label": _repeated_flag(
        "This name means that no label applies. It can be repeated.", "NAME"
    ),
    "labels_as_written": _switch("--labels-as-written", "Accept labels that look misread."),
    "label_separator": _input_flag("What stands between several labels in a cell.", "TEXT"),
    "labels_file": Annotated[
        str | None,
        Option(
            "--labels",
            metavar="FILE",
            help="A file with each text's labels, one line for each text.",
            rich_help_panel="Input",
        ),
    ],
}
WEIGHTED = EXAMPLES | {
    "weight_column": _input_flag("The column that says how much each row counts.", "COLUMN")
}
FEATURES = _setting_flags("Features", *(each.name for each in fields(Features)), "tokenizer_model")
TRAINING = {
    **_setting_flags("Model", *(each.name for each in fields(Bags) + fields(Training))),
    "calibrate": Annotated[
        bool | None,
        Option(
            "--calibrate/--no-calibrate",
            help="Fit the probabilities to predictions on held-out rows. It is on by default.",
            rich_help_panel="Model",
            show_default=False,
        ),
    ],
    **_setting_flags("Running", "device", "engine", "threads", "seed"),
}
CHECKING = _setting_flags("Running", "threads", "seed")
CHOOSING = _setting_flags("Running", "device", "threads", "seed")
PREPARING = {
    "loss": _input_flag("regression stores each label as a number.", "NAME"),
    **FEATURES,
    **_setting_flags("Running", "threads", "memory", "seed"),
}
LIMITS = _setting_flags(
    "Running", "memory", "steps", "seconds", "checkpoint_seconds", "merge_every"
)


def takes(**groups: dict[str, Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command each group's flags, as `Values` in its parameter of the group's name.

    A command needs no parameter for a group whose flags act through callbacks.
    """

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        parameters = inspect.signature(command).parameters

        @functools.wraps(command)
        def call(**arguments: Any) -> None:
            packed = {key: {name: arguments.pop(name) for name in groups[key]} for key in groups}
            command(**arguments, **{key: packed[key] for key in packed if key in parameters})

        declared = [each for each in parameters.values() if each.name not in groups]
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=flag)
            for group in groups.values()
            for name, flag in group.items()
        ]
        call.__signature__ = inspect.Signature(declared + added)  # type: ignore[attr-defined]
        call.__annotations__ = {each.name: each.annotation for each in declared + added}
        return call

    return decorate
