import json
import re
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

from fasttext_app.cli import console, groups, options
from fasttext_app.errors import UserError

if TYPE_CHECKING:
    from fasttext_app import ScoreCounts

_ADDRESS = re.compile(r"auto|local|ray://.+|(https?://)?[^/]+:\d+")
_DIALECT = ("no_header", "delimiter", "quote", "escape", "encoding")
_GROUPS_SHOWN = 20  # For each step. `--json` has them all.


class Command(options.Command):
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
        Argument(
            help="A model file or URL: fasttext-app's, or fastText's. Leave it out with --recipe.",
            show_default=False,
        ),
    ],
    out: Annotated[
        str, Option(metavar="DIR|URL", help="Where to write a shard for each input shard.")
    ],
    dialect: groups.Values,
    inputs: Annotated[
        list[str] | None,
        Argument(
            metavar="INPUT...",
            help="JSON Lines, Parquet, CSV or TSV: files, folders, globs or URLs.",
            show_default=False,
        ),
    ] = None,
    recipe: Annotated[
        str | None,
        Option(metavar="FILE", help="A TOML file of steps, to run several models in one pass."),
    ] = None,
    text_column: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A field such as meta.text. Repeatable.")
    ] = None,
    category_column: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="The model's category, if it has another name. Repeatable."),
    ] = None,
    number_column: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="The model's number, if it has another name. Repeatable."),
    ] = None,
    label: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Give this label's probability. Repeat it for the likeliest."),
    ] = None,
    keep_above: Annotated[
        str | None,
        Option(
            metavar="N|TABLE",
            help="Keep only rows at this probability or value, or above. To give each label its "
            "own, pass de=0.5,fr=0.8 or a file.",
        ),
    ] = None,
    keep_below: Annotated[
        str | None, Option(metavar="N|TABLE", help="Keep only rows that are under this.")
    ] = None,
    keep_top: Annotated[
        str | None, Option(metavar="SHARE", help="Keep only the likeliest share, such as 10%.")
    ] = None,
    any_label: Annotated[
        bool, Option("--any-label", help="Keep the sure rows of every label, in place of --label.")
    ] = False,
    by: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Apply --keep-top and --at-most within each group."),
    ] = None,
    at_most: Annotated[
        int | None, Option(metavar="N", help="Keep at most N rows of a group, from all shards.")
    ] = None,
    k: Annotated[int, Option("--k", metavar="N", help="How many labels to write.")] = 1,
    first_bytes: Annotated[
        int | None, Option(metavar="N", help="Score only the start of each text.")
    ] = None,
    dropped: Annotated[
        str | None,
        Option(metavar="DIR|URL", help="Write the dropped rows here, each with its step."),
    ] = None,
    as_json: options.Json = False,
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
    seed: Annotated[int, Option(metavar="N", help="Seeds --keep-top and --at-most.")] = 0,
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

    if recipe is None and not inputs:
        raise BadParameter("Name a model and the shards, or give --recipe.", param_hint="INPUT")
    with console.byte_bar() as progress:
        counts = fasttext_app.score(
            model if recipe is None else None,
            inputs if recipe is None else [model, *(inputs or ())],
            out,
            recipe=recipe,
            text_column=text_column or (),
            category_column=category_column or (),
            number_column=number_column or (),
            label=label or (),
            keep_above=_threshold("--keep-above", keep_above),
            keep_below=_threshold("--keep-below", keep_below),
            keep_top=None if keep_top is None else _share(keep_top),
            any_label=any_label,
            by=by,
            at_most=at_most,
            by_line=by_line,
            k=k,
            first_bytes=first_bytes,
            dropped=dropped,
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
    if as_json:
        print(json.dumps(counts.to_dict()))
        return
    if len(counts.steps) > 1 or counts.steps[0].by:
        _print_steps(counts)
    print(f"kept {counts.kept}, dropped {counts.dropped}")
    if counts.rejected or counts.damaged:
        print(
            f"set aside in the output's _rejected/: malformed rows {counts.rejected}, "
            f"damaged shards {counts.damaged}"
        )


def _print_steps(counts: "ScoreCounts") -> None:
    """Each step, and under it its largest groups. Labels that a table leaves out are summed."""

    def row(name: str, kept: int, dropped: int, threshold: float | None = None) -> list[str]:
        share = f"{kept / (kept + dropped):.1%}" if kept + dropped else ""
        return [name, str(kept), str(dropped), share, "" if threshold is None else str(threshold)]

    rows = [["step", "kept", "dropped", "share", "threshold"]]
    for step in counts.steps:
        title = f"{step.name}, by {step.by}" if step.by else step.name
        rows.append(row(title, step.kept, step.dropped, step.threshold))
        listed = [name for name, group in step.groups.items() if group.threshold is not None]
        shown = (listed or list(step.groups))[:_GROUPS_SHOWN]
        for name in shown:
            group = step.groups[name]
            rows.append(row(f"  {name or '(none)'}", group.kept, group.dropped, group.threshold))
        if others := [group for name, group in step.groups.items() if name not in shown]:
            kept = sum(group.kept for group in others)
            rows.append(row(f"  {len(others)} more", kept, sum(each.dropped for each in others)))
    width = 5 if any(cells[-1] for cells in rows[1:]) else 4
    console.print_table((cells[:width] for cells in rows), "left", *["right"] * (width - 1))


def _threshold(flag: str, text: str | None) -> float | dict[str, float] | str | None:
    """A number, a table such as de=0.5,fr=0.8, or else the name of a file."""
    if text is None:
        return None
    with suppress(ValueError):
        return float(text)
    pairs = [entry.rpartition("=") for entry in text.split(",")]
    if not all(equals for _, equals, _ in pairs):
        return text
    try:
        table = {label.strip(): float(number) for label, _, number in pairs}
    except ValueError:  # A path or a URL may hold `=`.
        return text
    if len(table) < len(pairs):
        raise UserError(f"{flag} gives a label two thresholds. Remove one.")
    return table


def _fraction(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(-?\d+)/(\d+)", text)):
        raise UserError(f"--part must be I/N, such as 0/8 for the first of eight, not {text!r}.")
    return int(match[1]), int(match[2])


def _share(text: str) -> float:
    try:
        return options.share(text)
    except ValueError:
        raise UserError(f"--keep-top must be a share such as 10% or 0.1, not {text!r}.") from None
