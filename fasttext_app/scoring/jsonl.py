"""Shards of JSON Lines. New fields are spliced into each line, so the others keep their bytes."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fasttext_app.io.columns import TEXT_NAMES, is_usual, plain
from fasttext_app.io.json_rows import JsonRows, json_numbers, quoted, replaced
from fasttext_app.io.jsonl import fields_of, parse_object
from fasttext_app.io.outputs import concat, to_json
from fasttext_app.io.partitions import partitions_of
from fasttext_app.io.streams import read_blocks
from fasttext_app.io.table import Field, strings_of
from fasttext_app.native import arrow
from fasttext_app.scoring.shards import BLOCKS_AT_ONCE, Rejection, Scores, ShardBatch, ShardCodec
from fasttext_app.storage.compression import through_compression

log = logging.getLogger(__name__)

_PROBLEMS: dict[type, str] = {
    UnicodeEncodeError: "the text is not valid Unicode.",
    RecursionError: "the text is a list that is nested too deeply.",
}


class JsonLinesCodec(ShardCodec):
    def _read(self, file: BinaryIO) -> Iterator[tuple[bytes, int]]:
        blocks = read_blocks(file, self._origin, check=False)
        for block in blocks:
            if not self._texts and (objects := list(_objects(block.data))):
                self._choose(self._expected(fields_of(objects)))
                yield block.data, block.line_count
                continue
            group = [block]
            try:
                group.extend(islice(blocks, BLOCKS_AT_ONCE - 1 if self._texts else 0))
            finally:  # The rows before any damage are scored.
                yield b"".join(each.data for each in group), sum(each.line_count for each in group)

    def _expected(self, fields: list[Field]) -> list[Field]:
        """The first rows may lack a field that was asked for. With `skip`, even the text."""
        names, options = [plain(".".join(field)) for field in fields], self.options
        names += map(plain, partitions_of(self.shard.source.location))
        asked = [*options.keep]
        if options.on_error == "skip":
            asked += options.text_column
            if not options.text_column and not any(is_usual(name, TEXT_NAMES) for name in names):
                asked += options.model_columns or ["text"]
        absent = [name for name in asked if plain(name) not in names and not name.isdecimal()]
        for name in absent:
            log.warning(f"{self._origin}: its first rows have no {name!r}. Check the spelling.")
        return fields + [tuple(name.split(".")) for name in dict.fromkeys(absent)]

    def _rows(self, lines: Any, first_line: int = 1) -> JsonRows:
        return JsonRows(lines, max(map(len, self._texts + self._kept), default=1), first_line)

    def _parse(self, content: bytes, first_line: int) -> tuple[ShardBatch, list[Rejection]]:
        rows = self._rows(content, first_line)
        problems = dict(rows.problems)
        texts = self._text(rows, problems) if len(problems) < len(rows) else arrow.strings([])
        good = np.ones(len(rows), np.bool_)
        good[list(problems)] = False
        if problems and len(texts):
            texts = texts.filter(arrow.from_numpy(good))
        if len(texts):
            keys = {".".join(field): good.argmax() for field in self._kept} or rows.first_rows(good)
            self._check_free({key: rows.lines[row] for key, row in keys.items()})
        faults = [
            Rejection(
                int(rows.lines[row]), problem, rows.line(row).decode(errors="surrogateescape")
            )
            for row, problem in sorted(problems.items())
        ]
        return ShardBatch(self._batch(texts, rows.lines[good]), rows), faults

    def _text(self, rows: JsonRows, problems: dict[int, str]) -> pa.Array:
        """Each row's fields, joined by spaces. A row whose text is unusable joins `problems`."""
        columns = [(field, rows.field(field)) for field in self._texts]
        for field, values in columns:
            if field[0] not in self._partitions:
                for row in np.flatnonzero(~values.present()).tolist():
                    problems.setdefault(row, f"the row has no {'.'.join(field)!r}.")

        unusual, texts = ~np.all([values.is_string() for _, values in columns], axis=0), []
        unusual[list(problems)] = False
        present = [values.present() for _, values in columns]
        for row in np.flatnonzero(unusual).tolist():
            try:
                cells = [
                    values.value(row) if has[row] else self._partitions[field[0]]
                    for (field, values), has in zip(columns, present, strict=True)
                ]
                if self.options.by_line and cells[0] is not None:
                    raise TypeError("the text is not a string, so --by-line cannot rewrite it.")
                texts.append(" ".join(strings_of(cells)).encode())
            except (TypeError, UnicodeError, RecursionError) as error:
                problems[row], unusual[row] = _PROBLEMS.get(type(error), str(error)), False
        parts = [part for _, values in columns for part in (" ", values.strings())]
        joined = concat(*parts[1:]) if len(columns) > 1 else parts[1]
        return replaced(joined, unusual, arrow.raw_strings(texts))

    def format(self, rows: ShardBatch, scores: Scores) -> memoryview:
        originals, kept = rows.originals, arrow.from_numpy(scores.kept)
        places = np.searchsorted(originals.lines, rows.batch.lines[scores.kept])
        if scores.texts is not None:
            texts = scores.texts.filter(kept)
            values = arrow.only_where(quoted(texts), texts.is_valid())
            lines = originals.with_values(self._texts[0], places, values)
            originals, places = self._rows(arrow.to_bytes(lines)[0]), np.arange(len(places))

        labels = scores.labels.filter(kept)
        new_values = (
            pc.if_else(labels.is_valid(), quoted(labels), arrow.string("null")),
            json_numbers(scores.probabilities.filter(kept)),
        )
        members = {
            ".".join(field): originals.field(field)
            .only(places)
            .as_json(self._partitions.get(field[0]))
            for field in self._kept
        }
        names = self.options.new_fields  # A regression has no label.
        members.update(zip(names, new_values[-len(names) :], strict=True))
        parts = [
            part for key, value in members.items() for part in (", ", f"{to_json(key)}: ", value)
        ]
        opening = ["{"] if self._kept else originals.openings(places)
        return arrow.to_bytes(concat(*opening, *parts[1:], "}\n"))[0].data

    def write(self, parts: Iterable[memoryview], file: BinaryIO) -> None:
        with through_compression(file, self.shard.name, "wb") as stream:
            for part in parts:
                stream.write(part)


def _objects(lines: bytes) -> Iterator[dict[str, Any]]:
    for line in lines.split(b"\n"):
        with suppress(ValueError):
            yield parse_object(line)
