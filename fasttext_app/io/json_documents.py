"""Finding the rows in JSON that does not give one object for each.

A file that is one object is loaded whole. These forms need no option:

- Rows under a key: `{"name": "demo", "data": [{"text": ..., "label": ...}]}`
- Columns, as pandas writes them: `{"text": [...], "label": [...]}`
- Each label's texts: `{"billing": [...]}` or `[{"intent": "billing", "utterances": [...]}]`
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from types import NoneType
from typing import Any, NamedTuple

from fasttext_app.errors import UserError, option
from fasttext_app.io.columns import LABEL_NAMES, TEXT_NAMES, is_usual
from fasttext_app.io.fields import plain
from fasttext_app.io.header import SAMPLE_ROWS
from fasttext_app.io.held_out import split_named
from fasttext_app.io.json_rows import value_at
from fasttext_app.io.options import ReadOptions

Row = dict[str, Any]

_MAX_DEPTH = 8  # How deep in a document its rows are looked for.
_LISTS_SHOWN = 10
# Names for a list of separate examples. `sentences` is not one, as it may be a single text's.
_EXAMPLE_LISTS = (
    "examples", "patterns", "phrases", "training_phrases", "queries", "questions", "samples",
    "texts", "utterances",
)  # fmt: skip
_SEVERAL_WORDS = " |[\u0e00-\u0eff\u3040-\u9fff]{5}"  # Thai and Chinese have no spaces.


class Names:
    """Which keys name a text or a label: those that the user or the model gives, or usual ones."""

    def __init__(self, reading: ReadOptions) -> None:
        self.texts = [str(name) for name in reading.text_column or reading.model_columns]
        self._sure_texts = _steps(self.texts if reading.text_column else [*self.texts, "text"])
        self._labels = _steps(reading.label_column)

    def is_surely_text(self, key: str) -> bool:
        return plain(key) in self._sure_texts

    def is_text(self, key: str) -> bool:
        return self.is_surely_text(key) or is_usual(key, TEXT_NAMES + _EXAMPLE_LISTS)

    def is_label(self, key: str) -> bool:
        return plain(key) in self._labels if self._labels else is_usual(key, LABEL_NAMES)


def _steps(paths: Iterable[Any]) -> set[str]:
    return {plain(step) for path in paths for step in (path, *str(path).split("."))}


def _keys_of(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(rows[:SAMPLE_ROWS])))


def tables_in(document: Any, names: Names) -> dict[str, list[Row]]:
    """Each set of rows in a file's only value, by its path. Empty if that value is itself a row."""
    if isinstance(document, list):
        return {"": _listed(document, None, names) or [{"text": item} for item in document]}
    own = [key for key, value in document.items() if isinstance(value, str)]
    if any(map(names.is_surely_text, own)):
        return {}
    tables = dict(_tables(document, (), names))
    paths = [path for path in tables if any(text.startswith(f"{path}.") for text in names.texts)]
    if not paths:
        keys = {path: _keys_of(rows) for path, rows in tables.items()}
        with_text = [path for path in tables if any(map(names.is_text, keys[path]))]
        labelled = [path for path in with_text if any(map(names.is_label, keys[path]))]
        # A description beside a list of texts is that of the data set.
        own_texts = [key for key in own if key != "description" or not with_text]
        if any(map(names.is_text, own_texts)) and (any(map(names.is_label, own)) or not labelled):
            return {}
        if not with_text and _has_nested_text(document, names):
            return {}
        paths = labelled or with_text or list(tables)
    return {path: tables[path] for path in paths}


def _has_nested_text(row: Row, names: Names) -> bool:
    """Whether a path such as `meta.text` leads to a text, or `tokens` to a list of them."""
    for path in names.texts:
        value: Any = row
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, str) or (isinstance(value, list) and str in map(type, value)):
            return True
    return False


def chosen_table(tables: dict[str, list[Row]], origin: str, names: Names) -> str:
    """The path of the only set of rows. Among several, the text column's path must choose."""
    if len(tables) == 1:
        return next(iter(tables))
    first = max(tables, key=lambda path: len(tables[path]))
    column = _longest_string(tables[first][0])[1]
    shown = ", ".join(map(repr, list(tables)[:_LISTS_SHOWN]))
    example = option(text_column=f"{first}.{column}")
    raise UserError(
        f"{origin} has {len(tables):,} lists of rows: {shown}. Choose one by the path to its text, "
        f"as in {example}."
    )


def _longest_string(row: Row) -> tuple[int, str]:
    """The length and the path of the longest string in a value."""
    found = [(0, "text")]
    for key, value in row.items():
        if isinstance(value, str):
            found.append((len(value), key))
        elif isinstance(value, dict):
            length, path = _longest_string(value)
            found.append((length, f"{key}.{path}"))
    return max(found)


def _tables(value: Any, path: tuple[str, ...], names: Names) -> Iterator[tuple[str, list[Row]]]:
    if not isinstance(value, dict) or len(path) > _MAX_DEPTH:
        return
    data = _without_notes(value, names)
    starts = tuple(".".join((*path, key, "")) for key in data)
    is_chosen_inside = any(text.startswith(starts) for text in names.texts)
    if not is_chosen_inside and (rows := _as_one_table(data, names)):
        yield ".".join(path), rows
        return
    for key, inner in value.items():
        if isinstance(inner, list) and (rows := _listed(inner, value.get("columns"), names)):
            yield ".".join((*path, key)), rows
        yield from _tables(inner, (*path, key), names)


def _as_one_table(value: Row, names: Names) -> list[Row]:
    return _columns(value, names) or _by_label(value, names) or _by_key(value, names)


def _without_notes(value: Row, names: Names) -> Row:
    """Less any name or version that stands beside lists of texts, unless that is a row's label."""
    data = {key: inner for key, inner in value.items() if isinstance(inner, list | dict)}
    if any(map(names.is_label, value.keys() - data.keys())):
        return value
    return data if any(_lists_texts([data], key) for key in data) else value


def _listed(items: list[Any], header: Any, names: Names) -> list[Row]:
    """A list of objects, or of lists, whose header may be given beside them."""
    kinds = set(map(type, items))
    if kinds == {dict}:
        return items
    if kinds != {list}:
        return []
    if not (isinstance(header, list) and len(header) == len(items[0])):
        header, items = split_header(items, names)
    return [named_cells(row, header) for row in items]


def split_header(rows: list[Any], names: Names) -> tuple[list[str], list[Any]]:
    """Separate any header from the rows.

    The first list is a header if it names the text, or both a text and a label.
    """
    first = rows[0]
    if isinstance(first, list) and set(map(type, first)) == {str}:
        usual = any(map(names.is_text, first)) and any(map(names.is_label, first))
        if usual or any(names.is_surely_text(key) and not key.isdecimal() for key in first):
            return first, rows[1:]
    return [], rows


def named_cells(row: list[Any], header: list[Any]) -> Row:
    """Cells that the header does not name are called by their positions."""
    return {str(header[at] if at < len(header) else at + 1): cell for at, cell in enumerate(row)}


def _columns(value: Row, names: Names) -> list[Row]:
    """An object of columns: lists of one length or, from pandas, objects with the same keys."""
    columns = list(value.values())
    # A list of texts under `topic` is that label's texts, and no column of labels.
    has_label = any(names.is_label(key) and not _are_other_texts(value[key]) for key in value)
    has_text = any(map(names.is_text if has_label else names.is_surely_text, value))
    if set(map(type, columns)) == {dict}:
        index = columns[0].keys()
        if any(column.keys() != index for column in columns):
            return []
        if not has_text and not all(map(str.isdecimal, index)):
            return []
        columns = [[column[key] for key in index] for column in columns]
    else:
        if set(map(type, columns)) != {list} or len(set(map(len, columns))) > 1:
            return []
        if len(columns) == 1 and plain(next(iter(value))) not in _EXAMPLE_LISTS:
            return []
        if len(columns) == 1:
            return [{"text": text} for text in columns[0] if not isinstance(text, list | dict)]
        if not has_text and all(map(_could_be_rows, columns)):
            return []
    return [dict(zip(value, cells, strict=True)) for cells in zip(*columns, strict=True)]


def _are_other_texts(items: Any) -> bool:
    return isinstance(items, list) and _could_be_rows(items) and are_texts(items)


def _could_be_rows(items: list[Any]) -> bool:
    """Whether these values could each be a row.

    Unlike a column of numbers or of labels, these are objects, lists or differing texts.
    """
    kinds = set(map(type, items))
    if kinds == {str}:
        return 2 * len(set(items)) > len(items)
    return kinds in ({dict}, {list})


def _by_label(value: Row, names: Names) -> list[Row]:
    """An object that gives each label a list of texts, or of objects that have no label."""
    lists = list(value.values())
    if set(map(type, lists)) != {list} or len(lists) < 2 or any(map(names.is_surely_text, value)):
        return []
    if all(map(split_named, value)):
        return []
    kinds = set(map(type, chain.from_iterable(lists)))
    if kinds - {NoneType} == {str}:
        return [{"text": text, "label": label} for label, texts in value.items() for text in texts]
    if kinds != {dict}:
        return []
    keys = [_keys_of(rows) for rows in lists if rows]
    if any(each != keys[0] for each in keys) or any(map(names.is_label, keys[0])):
        return []
    column = "label" if len(keys[0]) == 1 else "key"  # Another field may be the label.
    return [row | {column: label} for label, rows in value.items() for row in rows]


def _by_key(value: Row, names: Names) -> list[Row]:
    """An object of rows, each under its id or its label. That becomes the column `key`."""
    rows = list(value.values())
    if set(map(type, rows)) != {dict} or len(rows) < 2 or all(map(split_named, value)):
        return []
    if not all(any(map(names.is_text, row)) for row in rows[:SAMPLE_ROWS]):
        return []
    return [{"key": key} | row for key, row in value.items()]


class TextList(NamedTuple):
    """A field in which each row lists several examples."""

    key: str
    label: tuple[str, ...] = ()  # The path to their label, if it is not a usual column.

    def rows_of(self, row: Row) -> list[Row]:
        """One row for each item, with its text under `text` and that label under `label`."""
        items = row.get(self.key)
        if not isinstance(items, list):
            items = [items]
        rows = [row | {self.key: item, "text": _text_of(item)} for item in items]
        if self.label:
            return [each | {"label": value_at(each, self.label, None)} for each in rows]
        return rows


def text_list_in(rows: list[Row], names: Names) -> TextList | None:
    """Where each row lists its label's texts, as a chatbot's intents do, or whole examples.

    A list may also be one text in tokens or paragraphs. But then many rows share each label.
    """
    keys = _keys_of(rows)
    lists = [key for key in keys if _lists_texts(rows, key)]
    lists = [key for key in lists if names.is_surely_text(key) or not names.is_label(key)]
    others = [key for key in keys if key not in lists]
    if any(map(names.is_surely_text, others)):
        return None
    found = [*filter(names.is_surely_text, lists)]
    # A description beside a list of texts is that of their label.
    if not found and not any(names.is_text(key) for key in others if key != "description"):
        found = [*filter(names.is_text, lists)] or (lists if len(lists) == 1 else [])
    if not found:
        return None

    key = found[0]
    is_named_so = plain(key) in _EXAMPLE_LISTS
    usual = [*filter(names.is_label, others)]
    if not usual and (label := _label_in_items(rows, key, names)):
        return TextList(key, (key, label))
    unusual = [each for each in others if each == "key" or (is_named_so and each == "name")]
    if is_named_so and len(others) == 1 and not plain(others[0]).endswith("id"):
        unusual = others
    for label in usual or unusual:
        values = [row.get(label) for row in rows]
        if set(map(type, values)) <= {str, int}:
            distinct = len(set(values))
            if 1 < distinct == len(rows) or (is_named_so and 2 * distinct >= len(rows)):
                return TextList(key, () if usual else (label,))
    return None


def _label_in_items(rows: list[Row], key: str, names: Names) -> str | None:
    """The field in which each of the list's objects has a label of its own."""
    items = [item for row in rows[:SAMPLE_ROWS] for item in row.get(key) or ()]
    inner = _keys_of([item for item in items if isinstance(item, dict)])
    return next(filter(names.is_label, inner), None)


def _lists_texts(rows: list[Row], key: str) -> bool:
    cells = [row[key] for row in rows[:SAMPLE_ROWS] if row.get(key) is not None]
    if set(map(type, cells)) != {list}:
        return False
    items = [item for cell in cells for item in cell[:SAMPLE_ROWS]]
    return are_texts(items, is_named_so=plain(key) in _EXAMPLE_LISTS)


def are_texts(items: list[Any], is_named_so: bool = False) -> bool:
    """Whether these strings look like texts.

    Unlike tokens, most texts have several words.
    """
    texts = [_text_of(item) for item in items if item is not None]
    if set(map(type, texts)) != {str}:
        return False
    return is_named_so or 2 * sum(bool(re.search(_SEVERAL_WORDS, it)) for it in texts) > len(texts)


def _text_of(item: Any) -> Any:
    return item.get("text") if isinstance(item, dict) else item
