"""Arguments, options and parsing that several commands share."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option
from typer.core import TyperCommand

from fasttext_app.cli import console
from fasttext_app.cli.help import as_text, command_page
from fasttext_app.config import RECIPE_NAMES, SETTINGS
from fasttext_app.errors import naming_flags


class InputName(str):
    """A path, glob or URL, for an argument that would take a plain string for a text to read.

    `Path` would say the same, but drops one of a URL's two slashes.
    """

    def __fspath__(self) -> str:
        return str(self)


class Command(TyperCommand):
    """Has our help page, refuses two values for one flag, and makes messages name flags."""

    def format_usage(self, ctx: Any, formatter: Any) -> None:
        formatter.write(f"Usage: {command_page(self).usage}")

    def format_help(self, ctx: Any, formatter: Any) -> None:
        formatter.write(as_text(command_page(self), formatter.width))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = Counter(self.make_parser(ctx).parse_args(list(args))[2])
        for flag, count in given.items():
            if count > 1 and not flag.multiple:
                self._check_same_values(ctx, args, flag)
        return super().parse_args(ctx, args)

    def _check_same_values(self, ctx: Any, args: list[str], flag: Any) -> None:
        """Parse again as if `flag` were repeatable, since the parser keeps only its last value."""
        flag.multiple = True
        try:
            values = self.make_parser(ctx).parse_args(list(args))[0][flag.name]
        finally:
            flag.multiple = False
        if not flag.is_flag:
            values = [flag.type_cast_value(ctx, value) for value in values]
        if len(set(values)) == 1:
            return
        if flag.is_flag:
            ctx.fail(f"{flag.opts[0]} contradicts {flag.secondary_opts[0]}. Give one of them.")
        ctx.fail(f"{flag.opts[0]} takes one value, but was given several. Give one of them.")

    def invoke(self, ctx: Any) -> Any:
        with naming_flags():
            return super().invoke(ctx)


def _apply_quiet(given: bool | None) -> None:
    if given:
        console.be_quiet()


def setting(help: str, metavar: str, panel: str, **others: Any) -> Any:
    """An option in a panel of the help page. The library checks it and knows its default."""
    return Option(help=help, metavar=metavar, rich_help_panel=panel, show_default=False, **others)


def option_for(name: str, panel: str) -> Any:
    """The option for a setting, from its description in `config.py`."""
    described = SETTINGS[name]
    help = described.help
    default = described.default
    if described.choices:
        help += f" One of {', '.join(described.choices)}."
    if default is not None:
        help += f" Default {default:,}." if isinstance(default, int) else f" Default {default}."
    return setting(help, described.metavar, panel)


ModelFile = Annotated[
    str,
    Argument(
        help="A model of fasttext-app's, or fastText's .bin or .ftz: a file, hf://OWNER/REPO/FILE "
        "or a URL.",
        show_default=False,
    ),
]
Labelled = Annotated[
    list[str],
    Argument(
        metavar="INPUT...",
        help="Labelled files, folders, globs or URLs, LABEL=PATH, - for standard input, or a "
        "prepared folder.",
        show_default=False,
    ),
]
LabelledOrNone = Annotated[
    list[str] | None,
    Argument(
        metavar="[INPUT...]",
        help="Labelled files, folders, globs or URLs, LABEL=PATH, - for standard input, or a "
        "prepared folder. It may be left out with --label-names, or with a teacher that "
        "classifies.",
        show_default=False,
    ),
]
Teacher = Annotated[
    str | None,
    setting(
        "Learn from this model: a name on the Hugging Face hub, a folder, or word vectors.",
        "MODEL",
        "Teacher",
    ),
]
Unlabelled = Annotated[
    list[str] | None,
    setting("Texts for the teacher to label. Repeatable.", "INPUT", "Teacher", parser=InputName),
]
LabelNames = Annotated[
    Path | None,
    setting(
        "The labels that there are, one a line with an optional description, in place of labelled "
        "rows. For each row's own label, use --labels.",
        "FILE",
        "Teacher",
    ),
]
NewModel = Annotated[Path, Option(metavar="MODEL", help="The model file to write.")]
Valid = Annotated[
    list[str] | None,
    Option(
        metavar="INPUT|SHARE",
        help="Validation data, or a share to hold out, such as 0.1. Repeat it for more data.",
    ),
]
ConfigFile = Annotated[
    str | None,
    Option(
        "--config",
        metavar="FILE|NAME|MODEL",
        help=(
            "A TOML file of settings, a model whose settings to use, or a recipe: "
            f"{', '.join(RECIPE_NAMES)}. Flags override it."
        ),
    ),
]
K = Option(
    "--k",
    "-k",
    metavar="N",
    help="The most labels for a text, or -1 for all. By default the best one, or those that pass "
    "the model's thresholds.",
    show_default=False,
)
THRESHOLD = Option(
    metavar="P",
    help="The least probability. A multi-label model gives every label that reaches it.",
    show_default=False,
)
Verify = Annotated[
    bool,
    Option(
        help="Check the whole model for damage first. It is on by default.",
        rich_help_panel="Running",
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Quiet = Annotated[
    bool | None,
    Option("--quiet", "-q", help="Hide progress and notices, not warnings.", callback=_apply_quiet),
]
Device = Annotated[str | None, setting("cuda scores on a GPU. Default cpu.", "cpu|cuda", "Running")]
Threads = Annotated[int | None, option_for("threads", "Running")]
Clean = Annotated[
    list[str] | None,
    setting(
        "Clean texts first: lowercase, links, openlid, pieces=TOKENIZER or "
        "ultra-fineweb=TOKENIZER. Repeatable.",
        "HOW",
        "Input",
    ),
]
Texts = Annotated[
    list[str] | None,
    Argument(
        metavar="[INPUT...]",
        help="Files, folders, globs or URLs of texts. By default standard input.",
    ),
]
OutputFile = Annotated[
    Path | None, Option(metavar="FILE", help="Write here instead of to standard output.")
]
OutputFormat = Annotated[
    str | None,
    Option(
        "--format",
        metavar="FORMAT",
        help="tsv, csv, jsonl or parquet. By default the extension of --out, or tsv.",
    ),
]
Host = Annotated[str, Option(help="The address to listen on. 0.0.0.0 lets other machines in.")]
Port = Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")]
AllowHost = Annotated[
    list[str] | None,
    Option(
        metavar="NAME",
        help="Also answer requests for this host name, such as a proxy's or *.example.com. "
        "Repeatable.",
    ),
]


def share(text: str) -> float:
    """Parse 0.1 or 10%. Raises `ValueError` for anything else."""
    return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)


def required(inputs: list[str] | None, *labellers: str | None) -> list[str] | None:
    if not inputs and not any(labellers):
        raise BadParameter("Name the labelled data to train on.", param_hint="INPUT")
    return inputs or None


def validation(values: list[str] | None) -> list[str] | float | None:
    """What `--valid` means: inputs, or one share."""
    meanings = list(dict.fromkeys(map(_input_or_share, values or ())))
    inputs = [each for each in meanings if isinstance(each, str)]
    if len(inputs) == len(meanings):
        return inputs or None
    if len(meanings) > 1:
        raise BadParameter("Give one share, or only inputs.", param_hint="--valid")
    return float(meanings[0])


def _input_or_share(value: str) -> str | float:
    """A number is a share, unless a file has that name."""
    try:
        number = share(value)
    except ValueError:
        return value
    return value if Path(value).exists() else number
