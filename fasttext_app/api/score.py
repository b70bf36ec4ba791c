"""`score`, which labels a corpus of any size."""

import os
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any

from fasttext_app.errors import ArgumentTypeError, UserError, checked, listed, option
from fasttext_app.scoring.cluster import RayCluster
from fasttext_app.scoring.counts import ScoreCounts
from fasttext_app.scoring.plan import ScoreOptions, check_part
from fasttext_app.scoring.recipe import step_of, steps_of
from fasttext_app.scoring.run import score_corpus
from fasttext_app.storage.files import PathLike
from fasttext_app.storage.places import Place

_PATH = (str, os.PathLike)


def score(
    model: PathLike | None = None,
    inputs: PathLike | Sequence[PathLike] | None = None,
    out: PathLike | None = None,
    *,
    recipe: PathLike | Sequence[Mapping[str, Any]] | None = None,
    text_column: str | Sequence[str] = (),
    category_column: str | Sequence[str] = (),
    number_column: str | Sequence[str] = (),
    label: str | float | Sequence[str | float] | None = None,
    keep_above: float | Mapping[str, float] | PathLike | None = None,
    keep_below: float | Mapping[str, float] | PathLike | None = None,
    keep_top: float | None = None,
    any_label: bool = False,
    by: str | None = None,
    at_most: int | None = None,
    by_line: bool = False,
    k: int = 1,
    first_bytes: int | None = None,
    dropped: PathLike | None = None,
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

    A regression gives a `value` instead. A `recipe` runs several models in one pass.
    The same call resumes a job that was stopped.

    Args:
        model: The path or URL of a model file, ours or fastText's.
        inputs: JSON Lines, Parquet, CSV or TSV, as files, folders, zips, globs or URLs.
        out: The folder or URL that gets one shard for each input shard.
        recipe: Steps to run in order, in place of `model`: a TOML file, or a list of dictionaries.
            Each has a `model`, and any of the options from `text_column` to `first_bytes`,
            `prefix`, `clean` and a `name`.
        text_column: The text's fields. By default those that the model was trained on, or else
            the one with a usual name.
        category_column: The fields of the model's categories, if they have other names here.
        number_column: The same for its numbers.
        label: The labels to choose the likeliest from. By default, all.
        keep_above: Keep only the rows with this probability or value, or more. A dictionary gives
            each label its own threshold, as does the path of a TOML, JSON or CSV file.
        keep_below: Keep only the rows that are under this, which is given in the same ways.
        keep_top: Keep only about this share of the rows, such as 0.1, likeliest first.
        any_label: Lets a threshold apply to whichever label is likeliest. Without it, a
            threshold that is not a table needs a `label`.
        by: A column, or a step's label, whose values are groups. `keep_top` and `at_most` then
            apply within each group, and the result counts each.
        at_most: Keep no more than so many rows of a group, drawn evenly from the whole corpus.
        by_line: Apply the thresholds to each line of a text, and remove the lines that fail. A
            row is dropped if none passes, and otherwise has the scores of what is left.
        k: The labels to write. The second is in `label_2` and `probability_2`, and so on.
        first_bytes: Score only so much of the start of each text. All of it is written.
        dropped: A folder or URL for the dropped rows. Each names its step in `dropped_by`.
        keep: The fields to write with the scores. By default, all.
        prefix: Goes before the names of the new fields.
        on_error: "skip" sets malformed rows and damaged shards aside in `out/_rejected`.
        seed: Seeds the samples of `keep_top` and `at_most`.
        clean: For a model that does no cleaning of its own: any of "lowercase", "links",
            "openlid", and "pieces=TOKENIZER" or "ultra-fineweb=TOKENIZER".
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
        The rows `kept`, `dropped` and `rejected`, and the shards that were `damaged`. Its `steps`
        have the rows that each step kept and dropped, in all and by group.

    Example:
        >>> counts = score("quality.bin", "crawl/", "filtered/", label="hq", keep_top=0.1)
        >>> print(counts.kept, counts.dropped)
        >>> language = {"model": "lid.176.ftz", "keep_above": {"de": 0.6}, "prefix": "lang_"}
        >>> quality = {"model": "quality.bin", "label": "hq", "keep_top": 0.1}
        >>> counts = score(recipe=[language, quality], inputs="crawl/", out="german/")
    """
    step = {
        "model": model,
        "category_column": category_column,
        "number_column": number_column,
        "label": label,
        "keep_above": keep_above,
        "keep_below": keep_below,
        "keep_top": keep_top,
        "any_label": any_label,
        "by": by,
        "at_most": at_most,
        "by_line": by_line,
        "k": k,
        "first_bytes": first_bytes,
        "prefix": prefix,
        "clean": clean,
    }
    if recipe is None:
        steps = [step_of(step | {"text_column": text_column})]
    else:
        _check_unused(step)
        steps = steps_of(recipe, text_column)
    checked("dropped", dropped, str | os.PathLike | None, "a path or a URL")
    folder = checked("out", out, _PATH, "a path or a URL")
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
        keep=listed("keep", keep, str | int, "names"),
        on_error=on_error,
        seed=int(checked("seed", seed, Integral, "a whole number")),
        dropped=None if dropped is None else Place.of(dropped),
        dialect={name: value for name, value in dialect.items() if value is not None},
    )
    paths = listed("inputs", [None] if inputs is None else inputs, _PATH, "paths or URLs")
    if part is not None:
        check_part(*part)
    cluster = RayCluster(ray if isinstance(ray, str) else None) if ray else None
    report = progress or (lambda done, total: None)
    return score_corpus(steps, paths, folder, options, threads, report, part, cluster, verify)


def _check_unused(step: dict[str, Any]) -> None:
    """Beside a recipe, it would not be plain which step an option is for."""
    if step["model"] is not None:
        raise UserError(
            "A recipe names its own models. Call score(recipe=..., inputs=..., out=...).",
        )
    for name, value in (step | {"k": None if step["k"] == 1 else step["k"]}).items():
        if value is not False and value not in (None, "", (), []):
            raise UserError(
                f"{option(name)} belongs to one step. Write it in the recipe, as its {name}."
            )
