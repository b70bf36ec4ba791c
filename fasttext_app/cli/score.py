import re
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fasttext_app.cli import console, groups, options
from fasttext_app.errors import UserError

_ADDRESS = re.compile(r"auto|local|ray://.+|(https?://)?[^/]+:\d+")
_DIALECT = ("no_header", "delimiter", "quote", "escape", "encoding")


class ScoreCommand(options.Command):
    """An option's value cannot be optional in typer, so a bare `--ray` is given an empty one."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, with_ray_address(args))


def with_ray_address(words: list[str]) -> list[str]:
    def is_address(word: str) -> bool:
        return bool(_ADDRESS.fullmatch(word)) and not Path(word).exists()

    pairs = pairwise([*words, ""])
    return [
        "--ray=" if word == "--ray" and not is_address(after) else word for word, after in pairs
    ]


@groups.takes(dialect={name: groups.TEXTS[name] for name in _DIALECT})
def score(
    model: Annotated[
        str,
        Argument(help="A model file or URL: fasttext-app's, or fastText's.", show_default=False),
    ],
    inputs: Annotated[
        list[str],
        Argument(
            metavar="INPUT...",
            help="JSON Lines, Parquet, CSV or TSV: files, folders, globs or URLs.",
        ),
    ],
    out: Annotated[
        str, Option(metavar="DIR|URL", help="Where to write a shard for each input shard.")
    ],
    dialect: groups.Values,
    text_column: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A field such as meta.text. Repeatable.")
    ] = None,
    label: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Give this label's probability. Repeat it for the likeliest."),
    ] = None,
    keep_above: Annotated[
        float | None,
        Option(metavar="N", help="Keep only rows at this probability or value, or above."),
    ] = None,
    keep_top: Annotated[
        str | None, Option(metavar="SHARE", help="Keep only the likeliest share, such as 10%.")
    ] = None,
    any_label: Annotated[
        bool, Option("--any-label", help="Keep the sure rows of every label, in place of --label.")
    ] = False,
    by_line: Annotated[
        bool, Option("--by-line", help="Judge each line of a text, and keep those that pass.")
    ] = False,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Write only these fields. Repeatable.")
    ] = None,
    prefix: Annotated[str, Option(metavar="TEXT", help="Goes before the new fields' names.")] = "",
    on_error: Annotated[
        str, Option(metavar="stop|skip", help="skip sets malformed rows aside.")
    ] = "stop",
    seed: Annotated[int, Option(metavar="N", help="Seeds the sample for --keep-top.")] = 0,
    clean: options.Clean = None,
    threads: options.Threads = None,
    part: Annotated[
        str | None,
        options.setting("Score one of N shares of the shards. I counts from 0.", "I/N", "Running"),
    ] = None,
    ray: Annotated[
        str | None,
        options.setting("Run on Ray: at HOST:PORT, auto or local.", "[ADDRESS]", "Running"),
    ] = None,
    verify: options.Verify = True,
) -> None:
    """Add a label and a probability, or a value, to each row of a corpus. It can be resumed."""
    import fasttext_app

    with console.byte_bar() as progress:
        counts = fasttext_app.score(
            model,
            inputs,
            out,
            text_column=text_column or (),
            label=label or (),
            keep_above=keep_above,
            keep_top=None if keep_top is None else _share(keep_top),
            any_label=any_label,
            by_line=by_line,
            keep=keep or (),
            prefix=prefix,
            on_error=on_error,
            seed=seed,
            clean=clean or (),
            threads=threads,
            part=None if part is None else _fraction(part),
            ray=ray or ray is not None,
            verify=verify,
            progress=progress,
            **dialect,
        )
    print(f"kept {counts.kept}, dropped {counts.dropped}")
    if counts.rejected or counts.damaged:
        print(
            f"set aside in the output's _rejected/: malformed rows {counts.rejected}, "
            f"damaged shards {counts.damaged}"
        )


def _fraction(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(-?\d+)/(\d+)", text)):
        raise UserError(f"--part must be I/N, such as 0/8 for the first of eight, not {text!r}.")
    return int(match[1]), int(match[2])


def _share(text: str) -> float:
    try:
        return options.share(text)
    except ValueError:
        raise UserError(f"--keep-top must be a share such as 10% or 0.1, not {text!r}.") from None
