"""From the inputs that a user names to batches."""

import csv
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from io import BufferedReader
from itertools import chain
from pathlib import PurePath
from pkgutil import resolve_name

import numpy as np

from fasttext_app.errors import UserError, option
from fasttext_app.io.batch import Batch, RowLabels, empty_batch
from fasttext_app.io.examples import labelled
from fasttext_app.io.formats import FORMATS, Format, format_of
from fasttext_app.io.lines import read_lines
from fasttext_app.io.options import ReadOptions
from fasttext_app.io.partitions import named_columns, partitions_of, with_partitions
from fasttext_app.io.paths import Source, format_for, locate, read_documents
from fasttext_app.io.plain_text import read_plain_blocks
from fasttext_app.io.streams import read_blocks
from fasttext_app.io.table import Chunk, Table
from fasttext_app.io.table_reader import TableReader
from fasttext_app.native import arrow
from fasttext_app.storage.files import PathLike
from fasttext_app.storage.input_file import InputFile
from fasttext_app.storage.listing import one_file

_PLAIN = ReadOptions()


def read_table(form: Format, stream: BufferedReader, origin: str, reading: ReadOptions) -> Table:
    """Read a file with its format's reader, which is imported on first use."""
    return resolve_name(f"fasttext_app.io.{form.reader}")(stream, origin, reading)


def read_texts(paths: Sequence[PathLike], reading: ReadOptions = _PLAIN) -> Iterator[Batch]:
    """Every row of the inputs, for prediction. A missing input is refused at once."""
    return _read(locate(paths, reading), TableReader(reading), with_labels=False)


def read_examples(paths: Sequence[PathLike], reading: ReadOptions = _PLAIN) -> Iterator[Batch]:
    """The rows with a label and a text, for training and evaluation."""
    return labelled(read_rows(paths, reading), reading)


def read_rows(paths: Sequence[PathLike], reading: ReadOptions) -> Iterator[Batch]:
    """Every row, with any labels that it has."""
    sources = locate(paths, reading, labelled=True)
    reader = TableReader(reading)
    if reading.labels_file is None:
        return _read(sources, reader, with_labels=True)
    texts = _read(sources, reader, with_labels=False)
    return _paired(texts, one_file(reading.labels_file), reader)


def _read(sources: list[Source], reader: TableReader, with_labels: bool) -> Iterator[Batch]:
    for source in sources:
        yield replace(empty_batch(source.origin), null_partition=source.null_label)
        for batch in _batches(source, reader, with_labels and not source.overrides):
            if not len(batch):
                continue
            if source.null_label:
                batch = replace(batch, null_partition=True)
            if with_labels and source.label and (source.overrides or not batch.has_labels):
                if not source.overrides:
                    note = "taking the labels from the folders' names"
                    reader.say(logging.INFO, source.origin, note, f", such as {source.label!r}.")
                names = arrow.strings([source.label] * len(batch))
                batch = replace(batch, labels=arrow.lists(names, np.arange(len(batch) + 1)))
            yield batch


def _batches(source: Source, reader: TableReader, labels: bool) -> Iterator[Batch]:
    reading = reader.reading
    if source.documents:
        reader.say(logging.INFO, source.origin, "reading each file as one text.")
        plain = TableReader(
            ReadOptions(
                keep=reading.keep,
                keep_all=reading.keep_all,
                keep_keyword=reading.keep_keyword,
                weight_column=reading.weight_column,
            ),
            quiet=True,
        )
        files = [file.origin for file in source.files]
        for batch in plain.batches(read_documents(source, reading.encoding), labels=False):
            yield replace(batch, documents=files)
        return
    for file in source.files:
        path = file.path
        origin = file.origin
        form = FORMATS[format_for(path, reading)]
        with file.opened(form.seeks) as stream:
            if form.reader:
                yield from _rows(
                    read_table(form, stream, origin, reading), path, source, reader, labels
                )
                continue
            lines = read_lines(read_plain_blocks(stream, path, origin, reading), origin, labels)
            if named_columns(reading) or partitions_of(path).keys() & reading.model_columns:
                table = _lines_as_table(lines, file, source.self_labelled)
                yield from _rows(table, path, source, reader, labels)
            else:
                yield from (replace(batch, has_labels=source.self_labelled) for batch in lines)


def _rows(
    table: Table, path: PurePath, source: Source, reader: TableReader, labels: bool
) -> Iterator[Batch]:
    reading = reader.reading
    extended = with_partitions(table, path, reading)
    named = reading.text_column or set(reading.model_columns) & set(extended.names[1:])
    if len(table.names) == 1 < len(extended.names) and not named:  # A lone column is the text.
        reader = replace(reader, reading=replace(reading, text_column=table.names))
    return reader.batches(extended, labels, fallback=bool(source.label) or source.null_label)


def _lines_as_table(lines: Iterator[Batch], file: InputFile, has_labels: bool) -> Table:
    """Lines of text are a table only where partitions give them more columns."""
    if not partitions_of(file.path):
        raise UserError(
            f"{file.origin} is read as lines of text, which have no columns. Set "
            f"{option('input_format')} to csv, tsv, jsonl or documents, or name no columns."
        )

    def read(wanted: list[int]) -> Iterator[Chunk]:
        for batch in lines:
            yield Chunk([(batch.texts, batch.labels)[at] for at in wanted], batch.lines)

    return Table(file.origin, ["text", "label"] if has_labels else ["text"], read)


def _paired(batches: Iterator[Batch], file: InputFile, reader: TableReader) -> Iterator[Batch]:
    """Give row `i` the labels on line `i` of a second file."""
    with file.opened() as stream:
        blocks = read_blocks(stream, file.origin, reader.reading.encoding)
        lines = list(chain.from_iterable(b.data.decode().split("\n")[:-1] for b in blocks))
    if format_of(file.path) == "csv":
        lines = [",".join(next(csv.reader([line]), [])) for line in lines]
    names = [line.removesuffix("\r") for line in lines]
    count = max((number for number, line in enumerate(lines, 1) if line.strip()), default=0)
    labels, probabilities, says_none = reader.labels.read(
        names, file.origin, np.arange(len(lines)) + 1
    )
    says_none = np.append(np.zeros(len(lines), np.bool_) if says_none is None else says_none, False)
    offsets = arrow.to_numpy(labels.offsets)
    done = 0
    texts = 0  # The number of the last row that is not blank.
    for batch in batches:
        rows = np.arange(done, done + len(batch) + 1).clip(max=len(lines))
        if len(filled := np.flatnonzero(~batch.blank())):
            texts = done + int(filled[-1]) + 1
        done += len(batch)
        own = None if probabilities is None else probabilities[slice(*offsets[rows[[0, -1]]])]
        lists = arrow.lists(labels.values, offsets[rows])
        yield batch.with_labels(RowLabels(lists, own, says_none[rows[:-1]]))
    if texts > len(lines) or count > texts:  # Empty lines at the end of either do not count.
        raise UserError(
            f"There are {texts:,} texts, but {file.origin} has {count:,} lines of labels. "
            "Give it one line for each text, with no header."
        )
