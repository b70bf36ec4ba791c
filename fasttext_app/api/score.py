"""`score`, which labels a corpus of any size."""

import os
from collections.abc import Callable, Sequence
from numbers import Integral, Real

from fasttext_app.api.arguments import listed
from fasttext_app.errors import ArgumentTypeError, checked
from fasttext_app.scoring.cluster import RayCluster
from fasttext_app.scoring.plan import ScoreOptions, check_part
from fasttext_app.scoring.record import ScoreCounts
from fasttext_app.scoring.run import score_corpus
from fasttext_app.storage.files import PathLike

_PATH = (str, os.PathLike)


def score(
    model: PathLike,
    inputs: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    text_column: str | Sequence[str] = (),
    label: str | float | Sequence[str | float] | None = None,
    keep_above: float | None = None,
    keep_top: float | None = None,
    any_label: bool = False,
    by_line: bool = False,
    keep: str | Sequence[str] = (),
    prefix: str = "",
    on_error: str = "stop",
    seed: int = 0,
    clean: str | Sequence[str] = (),
    no_header: bool = False,
    delimiter: str | None = None,
    quote: str | None = None,
    escape: str | None = None,
    encoding: str | None = None,
    threads: int | None = None,
    part: tuple[int, int] | None = None,
    ray: bool | str = False,
    verify: bool = True,
    progress: Callable[[int, int], None] | None = None,
) -> ScoreCounts:
    """Write each shard of a corpus again, with a `label` and a `probability` in every row.

    A regression gives a `value` instead.
    The same call resumes a job that was stopped.

    Args:
        model: The path or URL of a model file, ours or fastText's.
        inputs: JSON Lines, Parquet, CSV or TSV, as files, folders, zips, globs or URLs.
        out: The folder or URL that gets one shard for each input shard.
        text_column: The text's fields. By default those that the model was trained on, or else
            the one with a usual name.
        label: The labels to choose the likeliest from. By default, all.
        keep_above: Keep only the rows with this probability or value, or more.
        keep_top: Keep only about this share of the rows, such as 0.1, likeliest first.
        any_label: Lets `keep_above` or `keep_top` keep the sure rows of every label. Without it,
            they need a `label`.
        by_line: Apply `keep_above` or `keep_top` to each line of a text, and remove the lines that
            fail. A row is dropped if none passes, and otherwise has the scores of what is left.
        keep: The fields to write with the scores. By default, all.
        prefix: Goes before the names of the two new fields.
        on_error: "skip" sets malformed rows and damaged shards aside in `out/_rejected`.
        seed: Seeds the sample from which `keep_top` finds its threshold.
        clean: "lowercase", "links" or both, for a model that does no cleaning of its own.
        no_header: A CSV's first row is data. Its output then has no header either.
        delimiter: What separates a CSV's cells. By default it is found.
        quote: What encloses a CSV's cells, or "none".
        escape: What comes before a quote inside a CSV's cell.
        encoding: That of a CSV or TSV. The output is UTF-8.
        threads: The threads to use. With `ray`, the shards to score at once.
        part: `(i, n)` scores every nth shard, as task `i` of a job array. `i` counts from 0.
        ray: `True` runs the job on Ray, as does an address: "HOST:PORT", "auto" or "local".
            After `ray.init`, `True` uses that Ray.
        verify: Check the whole model for damage first.
        progress: Is called with the input bytes that are done, and their total.

    Returns:
        The rows `kept`, `dropped` and `rejected`, and the shards that were `damaged`.

    Example:
        >>> counts = score("quality.bin", "crawl/", "filtered/", label="hq", keep_top=0.1)
        >>> print(counts.kept, counts.dropped)
    """
    checked("model", model, _PATH, "the path of a saved model")
    checked("out", out, _PATH, "a path or a URL")
    checked("threads", threads, Integral | None, "a whole number")
    checked("ray", ray, bool | str | None, "True or an address")
    checked("progress", progress, Callable | None, "a function")
    if part is not None and len(part := listed("part", part, Integral, "two integers")) != 2:
        raise ArgumentTypeError("part must be two integers, such as (0, 8) for the first of eight.")
    dialect = {
        "no_header": no_header or None,
        "delimiter": delimiter,
        "quote": quote,
        "escape": escape,
        "encoding": encoding,
    }
    options = ScoreOptions(
        text_column=listed("text_column", text_column, str | int, "names"),
        label=[str(name) for name in listed("label", label, str | Real, "labels")],
        keep_above=checked("keep_above", keep_above, int | float | None, "a number"),
        keep_top=checked("keep_top", keep_top, int | float | None, "a share such as 0.1"),
        any_label=checked("any_label", any_label, bool, "True or False"),
        by_line=checked("by_line", by_line, bool, "True or False"),
        keep=listed("keep", keep, str | int, "names"),
        prefix=checked("prefix", prefix, str, "a string"),
        on_error=on_error,
        seed=int(checked("seed", seed, Integral, "a whole number")),
        clean=listed("clean", clean, str, "names"),
        dialect={name: value for name, value in dialect.items() if value is not None},
    )
    paths = listed("inputs", inputs, _PATH, "paths or URLs")
    if part is not None:
        check_part(*part)
    cluster = RayCluster(ray if isinstance(ray, str) else None) if ray else None
    report = progress or (lambda done, total: None)
    return score_corpus(model, paths, out, options, threads, report, part, cluster, verify)
