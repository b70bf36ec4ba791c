"""Reading a shard a batch at a time, and writing its rows again with their scores.

One thread reads and decompresses. Others each parse, score and format a batch. The caller's thread
reports the faults in order, and compresses and writes. They do not pause between shards.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from io import BufferedReader
from typing import Any, BinaryIO, NamedTuple, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.errors import UserError, option
from fasttext_app.io.batch import MAX_TEXT_BYTES, too_long
from fasttext_app.io.columns import find_column, text_columns
from fasttext_app.io.field_columns import field_columns, not_a_number
from fasttext_app.io.fields import NUMBER, misspelt_numbers
from fasttext_app.io.formats import FORMATS, format_of
from fasttext_app.io.options import ReadOptions
from fasttext_app.io.partitions import partitions_of, with_partitions
from fasttext_app.io.table import Field, Table
from fasttext_app.native import arrow
from fasttext_app.native.threads import ahead, ordered_map
from fasttext_app.scoring.plan import InputShard, ScoreOptions, StepColumns
from fasttext_app.scoring.rows import Output, Rows, StepFields
from fasttext_app.storage.compression import READ_ERRORS
from fasttext_app.storage.places import StoreError

BLOCKS_AT_ONCE = 5  # Python's time for each batch is then small beside that of the kernels.
_ROWS_TO_JUDGE = 10  # A smaller shard may be mostly blank by chance.

Writing = AbstractContextManager[Callable[[Any], object]]
_DAMAGE = (UserError, *READ_ERRORS, pa.ArrowException)


class JobError(UserError):
    """Ends the job, whatever `on_error` says. It is never reported as damage."""


class Rejection(NamedTuple):
    """A malformed row, or damage that ends a shard early."""

    line: int
    problem: str
    content: str | None  # The row as it was, or `None` when the rest of the shard is unreadable.


class ShardBatch(NamedTuple):
    rows: Rows
    originals: Any  # What the shard needs to write these rows again.


class _Piece(NamedTuple):
    content: Any  # What `_parse` takes.
    line: int  # Its first.
    position: int  # The bytes of the file that have been read.


class Processed(NamedTuple):
    """What became of a piece."""

    faults: list[Rejection]
    results: list[tuple[Any, int]]  # For any good rows, with the piece's `position`.
    error: Exception | None = None  # It ends the job, once the earlier pieces are dealt with.


@dataclass
class ShardCodec:
    shard: InputShard
    options: ScoreOptions

    def __post_init__(self) -> None:
        self._origin = self.shard.source.origin
        self._steps: list[StepFields] = []
        self._texts: list[Field] = []  # Those of all the steps.
        self._rewritten: list[Field] = []  # The texts that `by_line` may change.
        # Those of `by`, and the models' titles, categories and numbers. A row may lack them.
        self._optional: list[Field] = []
        self._kept: list[Field] = []
        self._partitions: dict[str, str | None] = {}  # Those that serve as fields.
        self._is_damaged = False

    def results(
        self, processed: Iterator[Processed], report: Callable[[Rejection], None]
    ) -> Iterator[tuple[Any, int]]:
        """The work's result for each batch, with the bytes of the file that were read."""
        for piece in processed:
            if self._is_damaged:
                continue
            if piece.error:
                raise piece.error
            for fault in piece.faults:
                self._check_may_skip(fault)
                report(fault)
                self._is_damaged = fault.content is None
            yield from piece.results

    def format(self, batch: ShardBatch, output: Output) -> Any:
        """A part of an output shard. Threads may call this together."""
        raise NotImplementedError

    def write(self, file: BinaryIO, columns: Mapping[str, pa.Array]) -> Writing:
        """Gives the function that writes each part in turn. `columns` are like the new ones."""
        raise NotImplementedError

    def _read(self, file: BufferedReader) -> Iterator[tuple[Any, int]]:
        """Pieces of the file, each with its number of lines. This also chooses the fields."""
        raise NotImplementedError

    def _parse(self, content: Any, first_line: int) -> tuple[ShardBatch, list[Rejection]]:
        """A piece's good rows, and the others in order. Threads may call this together."""
        raise NotImplementedError

    def _as_it_was(self, content: Any, originals: Any, row: int) -> str:
        """One of the rows that `_parse` gave, for its `Rejection`."""
        raise NotImplementedError

    def _selected(self, originals: Any, chosen: NDArray[np.bool_]) -> Any:
        """`ShardBatch.originals` of the chosen rows."""
        raise NotImplementedError

    def process(self, piece: _Piece, work: Callable[["ShardCodec", ShardBatch], Any]) -> Processed:
        try:
            batch, faults = self._parse(piece.content, piece.line)
            batch, faults = self._with_good_numbers(piece.content, batch, faults)
            batch, faults = self._within_limit(batch, faults)
        except _DAMAGE as error:
            return Processed([self._damage(error, piece.line)], [])
        return Processed(faults, [(work(self, batch), piece.position)] if len(batch.rows) else [])

    def pieces(self) -> Generator[_Piece | Processed, None, None]:
        source = self.shard.source
        seeks = FORMATS[format_of(source.path)].seeks
        line = 1
        try:
            with source.raw() as raw, source.decompressed(raw, seeks) as stream:
                for content, count in self._read(stream):
                    position = min((stream if seeks else raw).tell(), self.shard.size)
                    yield _Piece(content, line, position)
                    line += count
                    if self._is_damaged:
                        return
        except _DAMAGE as error:
            yield Processed([self._damage(error, line)], [])

    def check_has_texts(self, step: int, blank: int, rows: int) -> None:
        """Refuse a shard whose text is mostly blank, as when it has moved to another field."""
        if 2 * blank > rows >= _ROWS_TO_JUDGE and self.options.on_error == "stop":
            raise JobError(
                f"{self._origin}: {self._steps[step].names} is blank in {blank:,} of its "
                f"{rows:,} rows. Name the text's fields with {option('text_column')}, or pass "
                f"{option(on_error='skip')} to go on."
            )

    def _with_good_numbers(
        self, content: Any, batch: ShardBatch, faults: list[Rejection]
    ) -> tuple[ShardBatch, list[Rejection]]:
        """A row is malformed if a model's number field holds something else."""
        rows = batch.rows
        if not len(rows):
            return batch, faults
        inputs = (pair for step in self._steps for pair in step.inputs.items())
        problems: dict[int, str] = {}
        for field, places in inputs:
            if field.kind == NUMBER:
                cells = rows.cells[places[0]]
                for row in misspelt_numbers(cells).tolist():
                    problems.setdefault(row, not_a_number(field, cells[row].as_py()))
        if not problems:
            return batch, faults
        rejected = [
            Rejection(int(rows.lines[row]), problem, self._as_it_was(content, batch.originals, row))
            for row, problem in problems.items()
        ]
        is_good = np.ones(len(rows), np.bool_)
        is_good[list(problems)] = False
        good = ShardBatch(rows.select(is_good), self._selected(batch.originals, is_good))
        return good, sorted(faults + rejected)

    def _within_limit(
        self, batch: ShardBatch, faults: list[Rejection]
    ) -> tuple[ShardBatch, list[Rejection]]:
        """Too long a text ends the shard."""
        rows = batch.rows
        if not len(rows):  # Its fields may not have been chosen yet.
            return batch, faults
        oversized = np.zeros(len(rows), np.bool_)
        for step in self._steps:
            sizes = (np.diff(arrow.to_bytes(rows.cells[field])[1]) for field in step.texts)
            oversized |= sum(sizes) + len(step.texts) - 1 > MAX_TEXT_BYTES
        if not oversized.any():
            return batch, faults
        line = int(rows.lines[oversized.argmax()])
        faults = [fault for fault in faults if fault.line < line]
        faults.append(self._damage(too_long(self._origin, line), line))
        return batch._replace(rows=rows.select(rows.lines < line)), faults

    def _damage(self, error: Exception, line: int) -> Rejection:
        if isinstance(error, JobError | StoreError):
            raise error
        if isinstance(error, UserError):  # Text that is too long or not text.
            return Rejection(line, str(error).removeprefix(f"{self._origin}, "), None)
        return Rejection(line, f"the file is cut short or unreadable ({error}).", None)

    def _check_may_skip(self, fault: Rejection) -> None:
        if self.options.on_error == "stop":
            # Damage may name a line of its own, at or after the first that could not be read.
            line = "" if fault.problem.startswith("line ") else f"line {fault.line}: "
            raise JobError(
                f"{self._origin}, {line}{fault.problem} Mend it, or pass "
                f"{option(on_error='skip')} to set it aside."
            )

    def _choose(self, fields: list[Field], table: Table | None = None) -> None:
        """Find the fields to read and to keep. `table` has their names, if it is a file's own."""
        if table is None:
            names = [".".join(field) for field in fields]
            hint = "Each row needs its text in a field."
            table = Table(self._origin, names, lambda _: iter(()), hint, lone_text=False)
        try:
            self._steps = [self._fields_for(step, fields, table) for step in self.options.steps]
            fields, table = self._with_partitions(fields, table, self.options.reading())
            self._kept = [fields[find_column(table, name, "keep")] for name in self.options.keep]
        except UserError as error:
            raise JobError(str(error)) from None
        self._texts = list(dict.fromkeys(field for step in self._steps for field in step.texts))
        pairs = zip(self._steps, self.options.steps, strict=True)
        self._rewritten = [found.texts[0] for found, step in pairs if step.by_line]
        others = [step.group for step in self._steps]
        others += [field for step in self._steps for own in step.inputs.values() for field in own]
        self._optional = [
            field for field in dict.fromkeys(others) if field and field not in self._texts
        ]

    def _fields_for(self, step: StepColumns, fields: list[Field], table: Table) -> StepFields:
        reading = self.options.reading(step)
        fields, table = self._with_partitions(fields, table, reading)
        places = text_columns(table, reading)
        texts = [fields[at] for at in places]
        names = " and ".join(repr(table.names[at]) for at in places)
        if step.by_line and (len(texts) > 1 or texts[0][0] in self._partitions):
            raise UserError(
                f"{self._origin}: {option(by_line=True)} rewrites one field of the rows, but the "
                f"text is in {names}. Name one with {option('text_column')}."
            )
        group = fields[find_column(table, step.by, "by")] if step.by else None
        columns = field_columns(table, reading, places)
        inputs = {own: [fields[at] for at in found] for own, found in columns.items()}
        return StepFields(texts, names, group, inputs)

    def _with_partitions(
        self, fields: list[Field], table: Table, reading: ReadOptions
    ) -> tuple[list[Field], Table]:
        location = self.shard.source.location
        table = with_partitions(table, location, reading)
        added = table.names[len(fields) :]
        self._partitions |= {name: partitions_of(location)[name] for name in added}
        return fields + [(name,) for name in added], table

    def _check_free(self, first_lines: dict[str, int]) -> None:
        """Refuse a field that has a new one's name. Each comes with the first line that has it."""
        for name, line in sorted(first_lines.items(), key=lambda pair: pair[1]):
            if clash := self.options.clash([name], "field"):
                raise JobError(f"{self._origin}, line {line}: {clash}")

    def _rows(self, cells: Mapping[Field, pa.Array], lines: NDArray[np.int64]) -> Rows:
        return Rows(self.shard.name, self._origin, self._steps, lines, cells)


def process_shards(
    codecs: Iterable[ShardCodec], work: Callable[[ShardCodec, ShardBatch], Any], threads: int
) -> Generator[tuple[ShardCodec, Iterator[Processed]], None, None]:
    """Do the work on each batch of good rows. Each codec comes with what its `results` takes."""

    def items() -> Generator[tuple[ShardCodec, Any], None, None]:
        """For each shard: its codec, then its pieces, and then `None`."""
        for codec in codecs:
            yield codec, codec
            try:
                with closing(codec.pieces()) as pieces:
                    yield from ((codec, piece) for piece in pieces)
            except Exception as error:
                yield codec, Processed([], [], error)
            yield codec, None

    def process(pair: tuple[ShardCodec, Any]) -> Any:
        codec, item = pair
        try:
            return codec.process(item, work) if isinstance(item, _Piece) else item
        except Exception as error:
            return Processed([], [], error)

    with (
        closing(items()) as read,
        closing(ahead(read) if threads > 1 else read) as coming,
        closing(cast(Generator, ordered_map(process, coming, threads))) as results,
    ):
        for codec in results:
            yield codec, iter(results.__next__, None)
