"""Finding a table's text and label columns, and advising on options where they are not plain."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from fasttext_app.errors import MissingOptions, UserError, option
from fasttext_app.io.annotations import export_of
from fasttext_app.io.fields import plain
from fasttext_app.io.indicators import read_columns
from fasttext_app.io.options import ColumnName, ReadOptions
from fasttext_app.io.table import Table, joined_text

# The first name, or its plural, wins. Among the others there must be only one.
TEXT_NAMES = (
    "text", "sentence", "content", "body", "message", "review", "comment", "comment_text",
    "document", "description", "question", "query", "utterance", "tweet", "input",
)  # fmt: skip
LABEL_NAMES = (
    "label", "category", "categories", "class", "classes", "intent", "tag", "target", "topic",
    "sentiment", "language", "lang",
)  # fmt: skip
_NAMES_SHOWN = 30
_SAMPLE_ROWS = 1000  # How many rows an error's advice is drawn from.


def is_usual(name: str, usual: Sequence[str]) -> bool:
    return plain(name) in usual or plain(name).removesuffix("s") in usual


def find_column(table: Table, wanted: ColumnName, keyword: str) -> int:
    """Find a column by its exact name, then by its name in any case, then by its position.

    `keyword` is the option that named it.
    """
    if table.key and wanted not in table.names:
        wanted = str(wanted).removeprefix(f"{table.key}.")
    for same in (str, plain):
        found = [at for at, name in enumerate(table.names) if same(name) == same(wanted)]
        if len(found) > 1:
            remedy = f"{option(keyword)} and a position"
            raise column_error(table, f"has several columns called {wanted!r}", remedy)
        if found and isinstance(wanted, str):
            return found[0]
    if str(wanted).isdecimal() and 1 <= int(wanted) <= len(table.names):
        return int(wanted) - 1
    raise column_error(table, f"has no column {wanted!r}", f"{option(keyword)} and one of them")


def text_columns(table: Table, reading: ReadOptions, labelled: bool = False) -> list[int]:
    """The columns that the user names, else those that the model was trained on, else the usual.

    With `labelled`, an error also advises on the label's column.
    """
    if reading.text_column:
        texts = [find_column(table, name, "text_column") for name in reading.text_column]
        _check_header(table, reading)
    elif _has_model_columns(table, reading.model_columns):
        return [find_column(table, name, "text_column") for name in reading.model_columns]
    elif len(table.names) == 1 and table.lone_text:
        return [0]
    else:
        labels = [at for at, name in enumerate(table.names) if _is_label(name, reading)]
        text = _usual_column(table, TEXT_NAMES, "text", export_of(table).texts, labels)
        if text is None or (table.header_is_data and len(table.names) > 1):
            raise unclear_columns(table, reading, [], labelled)
        texts = [text]
    return texts + [at for at in _ngram_columns(table, reading) if at not in texts]


def _ngram_columns(table: Table, reading: ReadOptions) -> list[int]:
    """The columns of ready-made n-grams to read.

    Ready-made n-grams are more words of the text, unless the model learned without them.
    """
    if reading.model_columns and "ngrams" not in reading.model_columns:
        return []
    if "ngrams" in reading.label_column:
        return []
    return [at for at, name in enumerate(table.names) if name == "ngrams"]


def _has_model_columns(table: Table, trained_on: Sequence[str]) -> bool:
    """Whether the table has the model's text columns.

    A model that joined several columns needs them all, or the whole text under `text`.
    """
    present = set(map(plain, table.names))
    absent = [name for name in trained_on if plain(name) not in present]
    if not absent or len(trained_on) == 1:
        return bool(trained_on) and not absent
    if len(absent) == len(trained_on) and ("text" in present or len(present) == 1):
        return False
    needed = " and ".join(map(repr, trained_on))
    raise column_error(
        table,
        f"has no {absent[0]!r}, but the model was trained on {needed}",
        f"{option('text_column')} for each column that holds the text, or give them those names",
    )


def _check_header(table: Table, reading: ReadOptions) -> None:
    """Refuse columns given by position if the header looks like an example.

    Positions fit any first row, so they would lose an example that is taken for the header.
    """
    if table.header_is_data and all(str(name).isdecimal() for name in reading.text_column):
        raise MissingOptions(
            f"{table.origin} starts with {table.names[:_NAMES_SHOWN]!r:.200}, which looks like a "
            "row of data. If it is the header, give the text column by its name. Otherwise pass "
            f"{option(no_header=True)}.",
            no_header=True,
        )


def _is_label(name: str, reading: ReadOptions) -> bool:
    return is_usual(name, LABEL_NAMES) or name in reading.label_column


def label_columns(table: Table, reading: ReadOptions, texts: list[int]) -> list[int]:
    """Those that the user names, else the model's, else the usual one, else one for each label."""
    if not reading.label_column:
        free = {plain(name): at for at, name in enumerate(table.names) if at not in texts}
        learned = list(map(plain, reading.model_label_columns))
        if learned and free.keys() >= set(learned):
            return [
                find_column(table, name, "label_column") for name in reading.model_label_columns
            ]
        usual = _usual_column(table, LABEL_NAMES, "label", export_of(table).labels, texts)
        if usual is None and "cats" in table.names:  # spaCy's.
            usual = table.names.index("cats")
        own = [at for at, name in enumerate(table.names) if name in reading.model_labels]
        if 0 < len(own) == len(reading.model_labels) and (usual is None or usual in own):
            return own
        return [] if usual is None else [usual]
    labels = [find_column(table, name, "label_column") for name in reading.label_column]
    if set(labels) & set(texts):
        raise column_error(
            table, "would have its label in its text", f"another {option('label_column')}"
        )
    return list(dict.fromkeys(labels))


def unclear_columns(
    table: Table, reading: ReadOptions, texts: list[int], labelled: bool
) -> UserError:
    """The error for a table with no plain text or label. It offers what the first rows suggest."""
    problem = f"has no column that is plainly the {'label' if texts else 'text'}"
    sample = _sample(table)
    offered: dict[str, object] = {"no_header": True} if table.header_is_data else {}

    def name_of(at: int) -> ColumnName:
        name = table.names[at]
        by_position = table.header_is_data or not name or table.names.count(name) > 1
        return at + 1 if by_position else name

    shown = ""
    if not texts and sample:
        texts = [max(sample, key=lambda at: len("".join(set(sample[at]))))]
        offered["text_column"] = name_of(texts[0])
        shown = f"the text {max(sample[texts[0]][:5], key=bool)[:60]!r}"
    others = {at: cells for at, cells in sample.items() if at not in texts}
    has_label = bool(shown) and any(is_usual(table.names[at], LABEL_NAMES) for at in others)
    if labelled and (table.header_is_data or not has_label) and not reading.label_column:
        labels = _likely_labels(others, table.names, reading.task.targets.can_be_several)
        if not labels:
            wanted = f"{option(text_column='NAME')} and " if shown or not texts else ""
            return column_error(table, problem, f"{wanted}{option(label_column='NAME')}")
        offered["label_column"] = [name_of(at) for at in labels]
        if len(labels) > 1:
            label = f"the labels from those {len(labels)} columns"
        else:
            label = f"the label {max(sample[labels[0]][:5], key=bool)[:60]!r}"
        shown = f"{shown} with {label}" if shown else label
    if not shown:
        return column_error(table, problem, option(text_column="NAME"))
    advice = f"{option(**offered)} to read {shown}, or name other columns"
    return MissingOptions(str(column_error(table, problem, advice)), **offered)


def _sample(table: Table) -> dict[int, list[str]]:
    """The first cells of each column that holds text or numbers, if there are several rows."""
    sample = {}
    with suppress(UserError):
        chunk = next(table.read(list(range(len(table.names)))), None)
        if chunk is None or len(chunk.lines) < 2:
            return {}
        for at, column in enumerate(chunk.columns):
            with suppress(UserError):
                cells = joined_text([column[:_SAMPLE_ROWS]], "", chunk.lines[:_SAMPLE_ROWS])
                sample[at] = cells.to_pylist()
    return {at: cells for at, cells in sample.items() if any(cells)}


def _likely_labels(
    sample: dict[int, list[str]], names: Sequence[str], can_be_several: bool
) -> list[int]:
    """Several columns of 0 and 1 or of shares, else the first column whose values repeat.

    One whose name has a usual word for a label, such as `hazard-category`, comes before the rest.
    Further columns that share its values are further labels, as `label2` is beside `label1`.
    """
    if not can_be_several:
        return list(sample) if len(sample) == 1 else []
    binary: list[int] = []
    shares: list[int] = []
    for at, cells in sample.items():
        lines = np.arange(len(cells))
        with suppress(UserError):
            is_binary = read_columns([cells], [""], "", lines).probabilities is None
            (binary if is_binary else shares).append(at)
    indicators = binary if len(binary) > max(1, len(shares)) else sorted(binary + shares)
    if len(indicators) > 1:
        return indicators
    values = {at: set(cells) - {""} for at, cells in sample.items()}
    repeating = [at for at in sample if 1 < len(set(sample[at])) <= len(sample[at]) / 2]
    named = [at for at in repeating if _has_label_word(names[at])]
    candidates = named or repeating
    return [at for at in repeating if values[at] & values[candidates[0]]]


def _has_label_word(name: str) -> bool:
    return any(is_usual(word, LABEL_NAMES) for word in re.split(r"[\W\d_]+", name))


def _usual_column(
    table: Table, usual: Sequence[str], role: str, exported: list[str] | None, taken: list[int]
) -> int | None:
    """The one column with a usual name. Failing that, the only one of `exported`.

    A name cannot tell an export's label from its other questions or the data that was imported.
    """
    free = {at: name for at, name in enumerate(table.names) if at not in taken}
    if exported is not None:
        free = {at: name.rpartition(".")[2] for at, name in free.items() if name in exported}
    groups = [[at for at in free if is_usual(free[at], names)] for names in (usual[:1], usual)]
    found = groups[0] or groups[1]
    if exported and (role == "label" or not found):
        found = list(free)
    if len(found) > 1:
        choices = " or ".join(repr(table.names[at]) for at in found)
        remedy = option(**{f"{role}_column": "NAME"})
        raise column_error(table, f"could have its {role} in {choices}", remedy)
    return found[0] if found else None


def column_error(table: Table, problem: str, remedy: str) -> UserError:
    shown = [f"{at} {name[:40]!r}" for at, name in enumerate(table.names[:_NAMES_SHOWN], 1)]
    columns = ", ".join(shown if len(table.names) <= _NAMES_SHOWN else [*shown, "…"])
    return UserError(
        f"{table.origin} {problem}. Its columns are {columns}. Pass {remedy}. {table.hint}".strip()
    )
