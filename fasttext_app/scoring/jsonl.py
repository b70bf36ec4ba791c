"""Shards of JSON Lines. New fields are spliced into each line, so the others keep their bytes.

Kernels read a block whose rows are all as expected. Any other block is read a line at a time by
Python's `json`, which can say what is wrong with each.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from io import BufferedReader
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.errors import UserError, option, printable
from fasttext_app.io.columns import TEXT_NAMES, is_usual
from fasttext_app.io.fields import plain
from fasttext_app.io.formats import format_of
from fasttext_app.io.json_rows import JsonLines, split_lines, typed_columns, value_at, value_span
from fasttext_app.io.jsonl import fields_of, parse_object
from fasttext_app.io.outputs import concat, json_members, json_numbers, json_strings, to_json
from fasttext_app.io.partitions import partitions_of
from fasttext_app.io.streams import Block, read_blocks
from fasttext_app.io.table import Field, joined_text, strings_of
from fasttext_app.native import arrow
from fasttext_app.native import compute as pc
from fasttext_app.native.jit import In, Out, inline, kernel
from fasttext_app.scoring.plan import InputShard, ScoreOptions
from fasttext_app.scoring.rows import Output
from fasttext_app.scoring.shards import BLOCKS_AT_ONCE, Rejection, ShardBatch, ShardCodec
from fasttext_app.storage.compression import through_compression
from fasttext_app.storage.places import StoreError

_ABSENT = object()
_ARROW_TYPES = {str: pa.large_string(), int: pa.int64(), bool: pa.bool_()}
_SHARDS_SEARCHED = 32  # How far a field that was asked for is looked for.
_BLOCKS_SEARCHED = 16


class _Originals(NamedTuple):
    lines: JsonLines  # Each ends with its object's last brace.
    kept: list[pa.LargeStringArray]  # The JSON of each field of `--keep`.


class JsonLinesCodec(ShardCodec):
    _types: dict[Field, pa.DataType] | None = None  # For `typed_columns`, if it can read them.

    def _read(self, file: BufferedReader) -> Iterator[tuple[Block, int]]:
        for block in read_blocks(file, self._origin, check=False, batches=BLOCKS_AT_ONCE):
            if not self._texts and (objects := list(_objects(block.data))):
                self._choose(self._expected(fields_of(objects)))
                self._types = self._types_in(objects)
            yield block, block.line_count

    def _expected(self, fields: list[Field]) -> list[Field]:
        """The first rows may lack a field that was asked for. With `skip`, even the text."""
        options = self.options
        names = _plain_names(fields, self.shard)
        asked = _asked_for(options)
        has_usual = any(is_usual(name, TEXT_NAMES) for name in names)
        for step in options.steps:
            asked += options.reading(step).optional_columns
            if options.on_error == "skip" and not step.text_column and not has_usual:
                asked += step.model_columns or ["text"]
        absent = [name for name in _named(asked) if plain(name) not in names]
        return fields + [tuple(name.split(".")) for name in dict.fromkeys(absent)]

    def _types_in(self, objects: list[dict[str, Any]]) -> dict[Field, pa.DataType] | None:
        """The type of each field to read, from the first rows.

        A kept field or a group must have one whose values keep their spelling, as a decimal's
        might not.
        """
        types = dict.fromkeys(self._texts, pa.large_string())
        for field in self._kept + self._optional:
            kinds = {type(value_at(row, field, None)) for row in objects} - {type(None)} or {str}
            if len(kinds) > 1 or (kind := kinds.pop()) not in _ARROW_TYPES:
                return None
            if types.setdefault(field, _ARROW_TYPES[kind]) != _ARROW_TYPES[kind]:
                return None
        return types

    def _parse(self, content: Block, first_line: int) -> tuple[ShardBatch, list[Rejection]]:
        self._check_free(dict.fromkeys(map(".".join, self._kept), first_line))
        block = split_lines(content)
        barred = [] if self._kept else self.options.new_fields
        columns = self._types and typed_columns(block, self._types, barred)
        if not columns or any(columns[field].null_count for field in self._texts):
            return self._parse_by_line(content, block)
        cells = {field: columns[field] for field in self._texts}
        for field in self._optional:
            values = columns[field]
            if field[0] in self._partitions:
                absent = arrow.string(self._partitions[field[0]] or "")
                values = pc.coalesce(values.cast(pa.large_string()), absent)
            cells[field] = joined_text([values], self._origin, block.numbers)
        kept = [self._as_json(field, columns[field]) for field in self._kept]
        return ShardBatch(self._rows(cells, block.numbers), _Originals(block, kept)), []

    def _as_it_was(self, content: Block, originals: _Originals, row: int) -> str:
        lines = originals.lines
        return content.data[lines.starts[row] : lines.stops[row]].decode().strip()

    def _selected(self, originals: _Originals, chosen: NDArray[np.bool_]) -> _Originals:
        mask = arrow.from_numpy(chosen)
        return _Originals(
            originals.lines.select(chosen), [it.filter(mask) for it in originals.kept]
        )

    def _as_json(self, field: Field, values: pa.Array) -> pa.LargeStringArray:
        is_text = values.type == pa.large_string()
        spelled = json_strings(values) if is_text else values.cast(pa.large_string())
        return pc.coalesce(spelled, arrow.string(to_json(self._partitions.get(field[0]))))

    def _parse_by_line(
        self, content: Block, block: JsonLines
    ) -> tuple[ShardBatch, list[Rejection]]:
        lines = content.data.split(b"\n")
        is_good = np.ones(len(block.numbers), np.bool_)
        fields = self._texts + self._optional
        texts = []
        faults = []
        kept: list[list[str]] = [[] for _ in self._kept]
        first_lines: dict[str, int] = {}  # Of each key that is written.
        for at, number in enumerate(block.numbers.tolist()):
            line = lines[number - content.first_line]
            try:
                row = parse_object(line)
                texts.append([self._text_of(row, field) for field in fields])
            except (ValueError, TypeError) as error:
                faults.append(Rejection(number, str(error), line.decode(errors="surrogateescape")))
                is_good[at] = False
                continue
            for cells, field in zip(kept, self._kept, strict=True):
                cells.append(self._spelling(line, row, field))
            if not self._kept and not row.keys() <= first_lines.keys():
                first_lines = dict.fromkeys(row, number) | first_lines
        self._check_free(first_lines)
        good_lines = block.select(is_good)
        read = {field: arrow.strings([row[at] for row in texts]) for at, field in enumerate(fields)}
        rows = self._rows(read, block.numbers[is_good])
        return ShardBatch(rows, _Originals(good_lines, list(map(arrow.strings, kept)))), faults

    def _text_of(self, row: dict[str, Any], field: Field) -> str:
        """Raises `ValueError` or `TypeError`."""
        try:
            cell = value_at(row, field, self._partitions.get(field[0], _ABSENT))
            if cell is _ABSENT and field in self._optional:
                return ""
            if cell is _ABSENT:
                raise ValueError(f"the row has no {'.'.join(field)!r}.")
            if field in self._rewritten and not isinstance(cell, str | None):
                raise TypeError(
                    f"the text is not a string, so {option(by_line=True)} cannot rewrite it."
                )
            return " ".join(strings_of(cell))
        except RecursionError:
            raise ValueError("the text is a list that is nested too deeply.") from None

    def _spelling(self, line: bytes, row: dict[str, Any], field: Field) -> str:
        """The field's value as the line has it, so that no number loses a digit."""
        text = line.decode()
        if span := value_span(text, field):
            return text[span]
        return to_json(value_at(row, field, self._partitions.get(field[0])))

    def format(self, batch: ShardBatch, output: Output) -> memoryview:
        def written(column: pa.Array) -> pa.Array:
            return column if output.written.all() else pc.filter(column, mask)

        def rewritten(values: pa.Array, field: Field) -> pa.Array:
            for text_field, spelled in texts.items():
                if text_field[: len(field)] == field:
                    values = self._with_texts(values, text_field[len(field) :], spelled)
            return values

        mask = arrow.from_numpy(output.written)
        texts = {field: json_strings(written(cells)) for field, cells in output.texts.items()}
        members = {}
        for field, column in zip(self._kept, batch.originals.kept, strict=True):
            members[".".join(field)] = rewritten(written(column), field)
        for name, column in output.columns.items():
            if column.type == pa.large_string():
                labels = pc.dictionary_encode(written(column))
                spelled = pc.take(json_strings(labels.dictionary), labels.indices)
                members[name] = pc.coalesce(spelled, arrow.string("null"))
            else:
                members[name] = json_numbers(written(column))
        if self._kept:
            return arrow.to_bytes(concat("{", *json_members(members), "}\n"))[0].data
        lines = batch.originals.lines.select(output.written)
        endings = concat(self._commas(lines), *json_members(members), "}\n")
        if not texts:
            return _spliced(lines.data, lines.starts, lines.stops, endings)
        data, offsets = arrow.to_bytes(rewritten(lines.strings(), ()))
        return _spliced(data, offsets[:-1], offsets[1:], endings)

    def _with_texts(self, values: pa.Array, inner: Field, texts: pa.Array) -> pa.Array:
        """JSON values, with each new text that is not null as their field `inner`."""
        changed = []
        is_changed = texts.is_valid()
        pairs = zip(
            values.filter(is_changed).to_pylist(), texts.drop_null().to_pylist(), strict=True
        )
        for value, text in pairs:
            span = value_span(value, inner)
            changed.append(value[: span.start] + text + value[span.stop :] if span else value)
        return pc.replace_with_mask(values, is_changed, arrow.strings(changed))

    def _commas(self, lines: JsonLines) -> str | pa.Array:
        """What comes before the new members. A row whose text is a partition may be empty."""
        if any(field[0] not in self._partitions for field in self._texts):
            return ", "
        has_members = pc.match_substring(lines.strings(), '"')
        return pc.if_else(has_members, arrow.string(", "), arrow.string(""))

    @contextmanager
    def write(
        self, file: BinaryIO, columns: Mapping[str, pa.Array]
    ) -> Iterator[Callable[[Any], object]]:
        with through_compression(file, self.shard.name, "wb") as stream:
            yield stream.write


def _spliced(
    data: NDArray[np.uint8], starts: np.ndarray, stops: np.ndarray, endings: pa.LargeStringArray
) -> memoryview:
    """The rows at these places, each with its ending in place of its last brace."""
    added, offsets = arrow.to_bytes(endings)
    out = np.empty(int((stops - 1 - starts).sum()) + len(added), np.uint8)
    _splice(data, starts, stops, added, offsets, out)
    return out.data


@inline
def _append(out: Out[np.uint8], size: int, part: In[np.uint8]) -> int:
    target = out[size:]
    for i in range(len(part)):
        target[i] = part[i]
    return size + len(part)


@kernel
def _splice(
    data: In[np.uint8],
    starts: In[np.int64],
    stops: In[np.int64],
    added: In[np.uint8],
    offsets: In[np.int64],
    out: Out[np.uint8],
) -> None:
    size = 0
    for row in range(len(starts)):
        size = _append(out, size, data[starts[row] : stops[row] - 1])
        size = _append(out, size, added[offsets[row] : offsets[row + 1]])


def _asked_for(options: ScoreOptions) -> list[str]:
    """The fields that were named, and that a row may lack without stopping the job."""
    asked = [*options.keep, *(step.by for step in options.steps if step.by)]
    for step in options.steps:
        asked += [*step.category_column, *step.number_column]
    if options.on_error == "skip":
        asked += [name for step in options.steps for name in step.text_column]
    return asked


def check_fields_exist(shards: Sequence[InputShard], options: ScoreOptions) -> None:
    """Refuse a misspelt field. One shard of JSON Lines cannot, as its rows may all lack a field."""
    asked = _asked_for(options)
    unseen = {plain(name): name for name in _named(asked)}
    seen: dict[str, None] = {}
    for shard in shards[:_SHARDS_SEARCHED]:
        if not unseen or format_of(shard.name) != "jsonl":  # A header or a schema checks itself.
            return
        for fields in _first_fields(shard):
            seen |= dict.fromkeys(map(".".join, fields))
            for name in _plain_names(fields, shard):
                unseen.pop(name, None)
            if not unseen:
                return
    if unseen and seen:
        raise UserError(
            f"None of the shards' first rows has the field {next(iter(unseen.values()))!r}. Their "
            f"fields are {printable(', '.join(seen)):.500}. Check {option('keep')}, "
            f"{option('by')} and {option('text_column')}."
        )


def _first_fields(shard: InputShard) -> Iterator[list[Field]]:
    """The fields in each of a shard's first blocks. Scoring it is what reports any damage."""
    try:
        with shard.source.opened() as stream:
            for block in islice(read_blocks(stream, "", check=False), _BLOCKS_SEARCHED):
                yield fields_of(list(_objects(block.data)))
    except StoreError:
        raise
    except UserError:
        return


def _named(columns: Iterable[str | int]) -> list[str]:
    """Without those that are positions."""
    return [name for name in map(str, columns) if not name.isdecimal()]


def _plain_names(fields: list[Field], shard: InputShard) -> set[str]:
    names = [*map(".".join, fields), *partitions_of(shard.source.location)]
    return set(map(plain, names))


def _objects(lines: bytes) -> Iterator[dict[str, Any]]:
    for line in lines.split(b"\n"):
        with suppress(ValueError):
            yield parse_object(line)
