"""Which rows are examples. Every reader of labels passes its batches through `labelled`."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fasttext_app.errors import UserError, option
from fasttext_app.io.batch import Batch, no_labels
from fasttext_app.io.formats import FORMATS_READ
from fasttext_app.io.label_check import first_doubt
from fasttext_app.io.label_edits import LabelEditor, with_rejections_settled
from fasttext_app.io.label_tally import Row, Tally, rows_at
from fasttext_app.io.options import ReadOptions
from fasttext_app.native.characters import LABEL_PREFIX

log = logging.getLogger(__name__)

MAX_BLANK_SHARE = 0.1  # More blank labels than this are no accident, so the user must explain them.

_PLAIN = ReadOptions()
_OTHER_PREFIX = re.compile(r"(?<!\S)_+[A-Za-z]+\d*_+(?=[^\s_])")


def labelled(batches: Iterable[Batch], reading: ReadOptions = _PLAIN) -> Iterator[Batch]:
    """Keep the examples: the rows with a text, and with labels or an answer of none.

    After the last batch, this raises `UserError` if the labels look misread, if too many are
    blank, or if an input has no example. An empty batch announces an input.
    """
    editor = LabelEditor(reading)
    tally = Tally(reading)
    counts = _RowCounts(reading)
    parse = reading.task.parser()
    for batch in with_rejections_settled(batches, reading):
        batch, skipped = editor.edit(batch)
        no_text = batch.blank()
        no_label = batch.label_counts() == 0
        if batch.inline_labels and no_label.any():
            tally.add_gaps(batch, no_label)
        if reading.empty_means_none:
            no_label &= no_text
        if batch.says_none is not None and reading.task.targets.can_be_empty:
            no_label &= ~batch.says_none
        usable = ~(no_text | no_label | skipped)
        counts.add(batch, usable, no_text & ~skipped, no_label & ~skipped)
        if not usable.any():
            continue
        batch = batch if usable.all() else batch.select(usable)
        if parse:
            batch = replace(batch, labels=no_labels(len(batch)), parsed=parse(batch))
            yield replace(batch, as_written=reading.labels_as_written)
        else:
            tally.add(batch)
            yield batch

    counts.check_every_input()
    doubt = None if reading.labels_as_written or tally.labels_picked else first_doubt(tally)
    for problem in filter(None, (doubt, counts.too_many_blanks())):
        if not reading.warn_only:
            raise UserError(str(problem))
        log.warning(str(problem))
    counts.log_left_out()
    if not reading.model_labels and not reading.labels_read:  # A test split may lack any label.
        editor.check_unused_names(tally.names)
        _log_empty_columns(reading, tally.names)
    if reading.labels_read is not None:
        reading.labels_read.update(tally.names)


def lacks_labels(batch: Batch) -> bool:
    """Whether these rows are plainly just texts, and not examples whose labels were misread."""
    if batch.label_counts().any():
        return False
    if batch.from_lines:
        return not _OTHER_PREFIX.search(batch.texts[0].as_py())
    return not (batch.has_labels or batch.null_partition)


def _log_empty_columns(reading: ReadOptions, labels: list[str]) -> None:
    """Report the label columns that have no 1.

    Where each label has a column of 0 and 1, a column with no 1 gives the model no label.
    """
    columns = {name for name in reading.label_column if not str(name).isdecimal()}
    empty = columns.difference(labels, reading.skip_label, reading.none_label)
    if empty and not columns.isdisjoint(labels):
        names = ", ".join(sorted(map(repr, empty)))
        log.info(f"A label is learned only from its 1s, and no row has a 1 for {names}.")


class _RowCounts:
    """How many rows each input gave, and how many it left out for lack of a text or a label."""

    def __init__(self, reading: ReadOptions) -> None:
        self._reading = reading
        self._announced = ""
        self._examples = 0
        self._has_rows: dict[str, bool] = {}  # Whether each input gave an example or a skipped row.
        self._left_out: Counter[tuple[str, str]] = Counter()  # By input and fault.
        self._first: dict[tuple[str, str], Row] = {}
        self._inline: set[str] = set()  # The inputs that are fastText lines.
        self._tables: set[str] = set()  # Those that have a column of labels.
        self._questions: set[str] = set()  # Those in which a blank label is an unanswered row.

    def add(
        self,
        batch: Batch,
        usable: NDArray[np.bool_],
        no_text: NDArray[np.bool_],
        no_label: NDArray[np.bool_],
    ) -> None:
        if not len(batch):
            self._announced = batch.origin
        faults = {
            "no label": no_label & ~no_text,
            "no text": no_text & ~no_label,
            "no label and no text": no_label & no_text,
        }
        for fault, rows in faults.items():
            if rows.any():
                self._left_out[batch.origin, fault] += int(rows.sum())
                first = rows_at(batch, np.flatnonzero(rows)[:1])[0]
                self._first.setdefault((batch.origin, fault), first)
        self._examples += int(usable.sum())
        if batch.are_questions:
            self._questions.add(batch.origin)
        if batch.inline_labels:
            self._inline.add(batch.origin)
        elif batch.has_labels and len(batch):
            self._tables.add(batch.origin)
        has_rows = batch.null_partition or batch.are_questions or not (no_text | no_label).all()
        for origin in (batch.origin, self._announced or batch.origin):
            self._has_rows[origin] = self._has_rows.get(origin, False) or has_rows

    def check_every_input(self) -> None:
        """Refuse an input that gave no examples.

        With `--skip-empty`, some inputs may be wholly unlabelled.
        """
        unusable = [origin for origin, has_rows in self._has_rows.items() if not has_rows]
        unlabelled = [origin for origin, fault in self._left_out if fault == "no label"]
        if self._reading.skip_empty and self._examples and unlabelled:
            return
        for origin in unlabelled:
            if origin in unusable or not self._examples:
                raise UserError(f"{origin} has no labelled text. {self._where_labels_go(origin)}")
        for origin in unusable:
            if self._left_out[origin, "no text"]:
                raise UserError(
                    f"{origin} has labels but no text. Put a space after each label, or check "
                    f"{option('text_column')}."
                )
        if unusable:
            raise UserError(f"{unusable[0]} is empty. Give an input with labelled examples.")
        if self._has_rows and not self._examples:
            raise UserError(
                f"No example is left in {self._announced}. Check {option('skip_label')}."
            )

    def _where_labels_go(self, origin: str) -> str:
        if found := _OTHER_PREFIX.search(self._first[origin, "no label"].text):
            return (
                f"Its labels seem to start with {found[0]}. Replace that with {LABEL_PREFIX}, or "
                f"train with `fasttext-app classic supervised -label {found[0]}`."
            )
        if origin in self._questions:
            return "Fill in its column `label`."
        if origin not in self._tables:
            remedy = (
                "Start each line with its label, as in `__label__billing I was charged twice`, or "
                f"say where the labels are with {option('input_format')}, "
                f"{option('label_column')}, {option('labels_file')} or LABEL=PATH."
            )
        else:
            remedy = (
                "Either every label is blank, or every label is -1, which means unlabelled in "
                "Hugging Face's data sets. Give a split that has labels, or say where they are "
                f"with {option('label_column')}, {option('labels_file')} or LABEL=PATH."
            )
        if self._examples:
            remedy += f" To leave these texts out, pass {option(skip_empty=True)}."
        if self._reading.task.targets.can_be_empty:
            remedy += f" If no label applies to them, pass {option(empty_means_none=True)}."
        return remedy if origin in self._tables else f"{remedy} {FORMATS_READ}"

    def too_many_blanks(self) -> str | None:
        """Whether so many labels are blank that the user must say what they mean.

        For a model that may give no label, even one blank could be the right answer.
        """
        reading = self._reading
        blanks = {
            (origin, fault): count
            for (origin, fault), count in self._left_out.items()
            if fault == "no label" and origin not in self._questions
        }
        count = sum(blanks.values())
        total = count + self._examples
        allowed = MAX_BLANK_SHARE * total if reading.task.min_labels else 0
        if count <= allowed or reading.skip_empty:
            return None
        shown = "".join(f"\n  {self._first[key]}" for key in [*blanks][:3])
        remedy = f"To leave them out, pass {option(skip_empty=True)}."
        if reading.task.targets.can_be_empty:
            remedy = f"If no label applies to them, pass {option(empty_means_none=True)}. {remedy}"
        if any(origin in self._inline for origin, _ in blanks):
            remedy += " If they continue the line before, put each text on one line."
        return f"The label is blank for {count:,} of {total:,} texts, starting at:{shown}\n{remedy}"

    def log_left_out(self) -> None:
        for (origin, fault), count in self._left_out.items():
            is_expected = self._reading.skip_empty or origin in self._questions
            asked_for = fault == "no label" and is_expected
            message = (
                f"{origin}: skipped {count:,} {'line' if count == 1 else 'lines'} with {fault}, "
                f"starting at line {self._first[origin, fault].line}."
            )
            if fault == "no label" and not asked_for and self._reading.task.targets.can_be_empty:
                message += f" If no label applies to them, pass {option(empty_means_none=True)}."
            log.log(logging.INFO if asked_for else logging.WARNING, message)
