"""The options that say how to read an input. `docs/data.md` explains them to users."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import field, fields
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from fasttext_app.errors import UserError, checked, option
from fasttext_app.frozen import frozen
from fasttext_app.io.fields import CATEGORY, NUMBER, Field
from fasttext_app.io.formats import FORMATS
from fasttext_app.storage.files import PathLike
from fasttext_app.tasks.classification import SINGLE_LABEL
from fasttext_app.tasks.task import Task

ColumnName = str | int  # A name, a nested name such as `meta.text`, or a position from 1.

_TYPES: list[tuple[Any, str, str]] = [
    (str, "a string", "input_format label_separator encoding delimiter quote escape"),
    (str | Integral, "a name or a position", "text_column label_column weight_column sheet keep"),
    (str | Integral, "a name or a position", "parent_column category_column number_column"),
    (str, "a string", "tree_separator"),
    (str | Real, "a label", "skip_label none_label"),
    (str | os.PathLike, "a path", "labels_file"),
    (Integral | np.bool_, "True or False", "no_header empty_means_none skip_empty"),
    (Integral | np.bool_, "True or False", "labels_as_written"),
]
_REPEATABLE = (
    "text_column",
    "category_column",
    "number_column",
    "label_column",
    "parent_column",
    "skip_label",
    "none_label",
    "keep",
)


class LabelOrigin(NamedTuple):
    """Where a table or a list had its labels."""

    columns: tuple[str, ...]
    are_strings: bool  # In a format whose cells have types.
    by_model: bool = False  # A language model gave them.

    @property
    def names(self) -> tuple[str, ...]:
        """The columns, unless they are positions, which mean nothing in another file."""
        are_named = all(name and not name.isdecimal() for name in self.columns)
        return self.columns if are_named else ()


@frozen
class ReadOptions:
    input_format: str | None = None
    text_column: Sequence[ColumnName] = ()
    category_column: Sequence[ColumnName] = ()
    number_column: Sequence[ColumnName] = ()
    label_column: Sequence[ColumnName] = ()  # If there are several, each is one label's 0 or 1.
    parent_column: Sequence[ColumnName] = ()  # The upper levels of a tree, from the top down.
    tree_separator: str | None = None  # What stands between the levels of a label.
    empty_means_none: bool = False
    skip_empty: bool = False  # Leave out the rows with a blank label, however many they are.
    skip_label: Sequence[str | float] = ()  # Rows with one of these labels are left out.
    none_label: Sequence[str | float] = ()  # These names mean that no label applies.
    labels_as_written: bool = False  # Accept labels that look misread.
    weight_column: ColumnName | None = None
    no_header: bool = False
    label_separator: str | None = None
    sheet: ColumnName | None = None
    encoding: str = "utf-8"
    labels_file: PathLike | None = None
    delimiter: str | None = None
    quote: str | None = None
    escape: str | None = None
    keep: Sequence[ColumnName] = ()  # Columns to carry through to the predictions.
    # The program sets the rest. They are not in `OPTIONS`.
    model_columns: Sequence[str] = ()  # The text columns that the model was trained on.
    model_label_columns: Sequence[str] = ()  # Those that it took its labels from.
    labels_optional: bool = False  # A table with no label column gives rows with no labels.
    keep_keyword: str = "keep"  # What named the columns in `keep`, for a message.
    model_fields: Sequence[Field] | None = None  # The model's, if there is a model.
    finds_title: bool = False  # Whether a `title` or `subject` of free text becomes a field.
    keep_if_present: Sequence[str] = ()  # Further columns to carry through, for another model.
    keep_all: bool = False  # Carry every column through, in place of those in `keep`.
    model_labels: frozenset[str] = frozenset()  # A cell that is one of these is not a list.
    task: Task = SINGLE_LABEL  # It parses the targets. A model's says whether a blank may be right.
    has_other_data: bool = False  # Validation data, which alone may have a `none_label`.
    warn_only: bool = False  # For `check`: report doubtful labels, and read on.
    # For `score`: takes a malformed CSV row's line, problem and text or cells. Reading goes on.
    set_aside: Callable[[int, str, str | list[str]], None] | None = None
    # The labels that the call's other inputs had. Copies of these options share the one set, so
    # that validation data is judged beside the training data.
    labels_read: set[str] | None = field(default=None, compare=False, repr=False)
    # Where they were, in the order of reading. It is shared in the same way.
    label_origins: list[LabelOrigin] | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        for name in _REPEATABLE:
            given = getattr(self, name)
            several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
            one = () if given is None else (given,)
            object.__setattr__(self, name, tuple(given) if several else one)
        self._check_types()
        if self.input_format not in (None, *FORMATS):
            raise UserError(
                f"The input format must be one of {', '.join(FORMATS)}, not {self.input_format!r}."
            )
        targets = self.task.targets
        if not targets.can_be_several and (len(self.label_column) > 1 or self.empty_means_none):
            raise UserError(
                "A regression learns one number for every text. Give one "
                f"{option('label_column')}, and leave out {option(empty_means_none=True)}."
            )
        if not targets.can_be_empty and self.none_label:
            raise UserError(
                "A regression learns one number for every text. To leave out the rows that have "
                f"none, pass {option('skip_label')} in place of {option('none_label')}."
            )
        if self.empty_means_none and self.skip_empty:
            raise UserError(
                f"Pass {option(empty_means_none=True)} or {option(skip_empty=True)}, not both."
            )
        if self.label_separator == "":
            raise UserError("The label separator is empty. Give one such as ',' or '|'.")
        if self.tree_separator == "":
            raise UserError("The tree separator is empty. Give one such as '/' or '>'.")
        if self.delimiter in ("tab", "\\t"):
            object.__setattr__(self, "delimiter", "\t")
        self._check_dialect()
        try:
            "".encode(self.encoding)
        except LookupError:
            raise UserError(
                f"{self.encoding!r} is not an encoding. Try cp1252, utf-16 or utf-8."
            ) from None

    @property
    def optional_columns(self) -> list[str]:
        """The names of the columns to read that a row need not have."""
        named = {CATEGORY: self.category_column, NUMBER: self.number_column}
        fields = (field for field in self.model_fields or () if not named.get(field.kind))
        names = (field.name for field in fields if field.may_be_absent)
        return [name for name in (*names, *self.keep_if_present) if not name.isdecimal()]

    def _check_types(self) -> None:
        for kinds, wanted, names in _TYPES:
            for name in names.split():
                given = getattr(self, name)
                for value in given if name in _REPEATABLE else [given]:
                    checked(name, value, kinds | None, wanted)

    def _check_dialect(self) -> None:
        quote = None if self.quote == "none" else self.quote
        examples = {"delimiter": "';' or tab", "quote": '"\'" or none', "escape": "'\\'"}
        for name, given in zip(examples, (self.delimiter, quote, self.escape), strict=True):
            if given is not None and (len(given) != 1 or given in "\r\n"):
                raise UserError(
                    f"{option(name)} must be one character, such as {examples[name]}, not "
                    f"{given!r}."
                )
        if self.delimiter in (self.quote or '"', self.escape or ""):
            raise UserError(
                f"{option('delimiter')} must differ from {option('quote')} and {option('escape')}."
            )

    @property
    def speaks_of_labels(self) -> bool:
        """Whether the user gave an option that only labelled data has a use for."""
        columns = self.label_column or self.labels_file or self.label_separator
        names = self.skip_label or self.none_label or self.labels_as_written
        return bool(columns or names or self.empty_means_none or self.skip_empty)

    def note_labels(
        self, columns: Sequence[str], are_strings: bool, by_model: bool = False
    ) -> None:
        origin = LabelOrigin(tuple(columns), are_strings, by_model)
        if self.label_origins is not None and origin not in self.label_origins:
            self.label_origins.append(origin)

    @classmethod
    def take_from(cls, keywords: dict[str, Any]) -> "ReadOptions":
        """Remove the reading options from a call's keywords. `None` and `False` mean not given."""
        taken = {name: keywords.pop(name, None) for name in OPTIONS}
        given = {name: it for name, it in taken.items() if it is not None and it is not False}
        return cls(**given, labels_read=set(), label_origins=[])


_FIELDS = [each.name for each in fields(ReadOptions)]
OPTIONS = _FIELDS[: _FIELDS.index("model_columns")]  # Those that a user may give.
