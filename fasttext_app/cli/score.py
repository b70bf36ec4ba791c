from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fasttext_app.cli import console, options
from fasttext_app.errors import UserError


def score(
    model: options.ModelFile,
    inputs: Annotated[
        list[Path],
        Argument(metavar="INPUT...", help="JSON Lines or Parquet shards, or folders of them."),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="Gets one shard for each input shard.")],
    text_column: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A field such as meta.text. Repeatable.")
    ] = None,
    label: Annotated[
        str | None, Option(metavar="NAME", help="Give this label's probability, not the best's.")
    ] = None,
    keep_above: Annotated[
        float | None, Option(metavar="P", help="Keep only rows at this probability or above.")
    ] = None,
    keep_top: Annotated[
        str | None, Option(metavar="SHARE", help="Keep only the likeliest share, such as 10%.")
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Write only these fields. Repeatable.")
    ] = None,
    prefix: Annotated[str, Option(help="Goes before the new fields' names.")] = "",
    on_error: Annotated[
        str, Option(metavar="stop|skip", help="skip sets malformed rows aside.")
    ] = "stop",
    seed: Annotated[int, Option(help="Seeds the sample for --keep-top.")] = 0,
    threads: options.Threads = None,
) -> None:
    """Add a label and a probability to every row of a corpus. Run it again to carry on."""
    from fasttext_app.scoring.plan import REJECTED, Options
    from fasttext_app.scoring.run import score_corpus

    share = None if keep_top is None else _share(keep_top)
    chosen = Options(
        text_column or (), label, keep_above, share, keep or (), prefix, on_error, seed
    )
    with console.byte_bar() as progress:
        counts = score_corpus(model, inputs, out, chosen, threads, progress)
    print(f"kept {counts.kept}, dropped {counts.dropped}")
    if counts.rejected or counts.damaged:
        print(
            f"set aside in {out / REJECTED}: malformed rows {counts.rejected}, "
            f"damaged shards {counts.damaged}"
        )


def _share(text: str) -> float:
    try:
        return options.share(text)
    except ValueError:
        raise UserError(f"--keep-top must be a share such as 10% or 0.1, not {text!r}.") from None
