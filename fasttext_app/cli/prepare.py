from pathlib import Path
from typing import Annotated

from typer import Option

from fasttext_app.cli import options


def prepare(
    inputs: options.Labelled,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    config: options.ConfigFile = None,
    like: Annotated[
        Path | None,
        Option(metavar="DIR|MODEL", help="Reuse these features, as a test split must."),
    ] = None,
    shards: Annotated[
        int | None, Option(metavar="N", help="How many shards. By default one for each 64 MB.")
    ] = None,
    word_ngrams: options.WordNgrams = None,
    char_ngrams: options.CharNgrams = None,
    buckets: options.Buckets = None,
    threads: options.Threads = None,
    seed: options.Seed = None,
) -> None:
    """Turn labelled text into shuffled TFRecord shards of ids, to train on many times."""
    from fasttext_app import api

    api.prepare(
        inputs,
        out=out,
        like=like,
        shards=shards,
        config=config,
        word_ngrams=word_ngrams,
        char_ngrams=char_ngrams,
        buckets=buckets,
        threads=threads,
        seed=seed,
    )
