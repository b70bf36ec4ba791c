"""The input formats. A new one is a function that gives a `Table`, and an entry in `FORMATS`."""

import re
from io import BufferedReader
from pathlib import PurePath
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from fasttext_app.io.table import Table
from fasttext_app.storage.compression import COMPRESSIONS

if TYPE_CHECKING:
    from fasttext_app.io.options import ReadOptions


class Format(NamedTuple):
    extensions: str | None = None  # A regular expression.
    reader: str | None = None  # `module:function`, imported on first use. None: plain text.
    seeks: bool = False  # The reader needs random access to the file.

    def read(self, stream: BufferedReader, origin: str, reading: "ReadOptions") -> Table:
        return resolve_name(f"fasttext_app.io.{self.reader}")(stream, origin, reading)


FORMATS = {
    "fasttext": Format(),
    "csv": Format("csv", "delimited:read_csv"),
    "tsv": Format("tsv|tab", "delimited:read_tsv"),
    "jsonl": Format("jsonl|ndjson|json", "jsonl:read_json"),
    "parquet": Format("parquet|pq", "parquet:read_parquet", seeks=True),
    "arrow": Format("arrows?|feather|ipc", "arrow_tables:read_arrow", seeks=True),
    "xlsx": Format("xlsx|xlsm|xls|ods", "sheets:read_workbook", seeks=True),
    "tfrecord": Format(r"tfrec(ords?)?(-\d+-of-\d+)?", "tfrecord:read_tfrecord"),
    "documents": Format(),
}
FORMATS_READ = (
    "The formats that are read are fastText's lines, CSV, TSV, JSON Lines, JSON, Parquet, Arrow, "
    "workbooks, TFRecord and a folder of texts for each label. Convert any other to CSV."
)


def format_of(path: PurePath, reading: "ReadOptions | None" = None) -> str:
    """The format that `reading` names, or else the extension's, under any compression.

    An unknown extension is lines of text, unless `reading` describes a CSV dialect.
    """
    if reading and reading.input_format:
        return reading.input_format
    name = (path.stem if path.suffix.lower() in COMPRESSIONS else path.name).lower()
    for form, entry in FORMATS.items():
        if entry.extensions and re.search(rf"\.({entry.extensions})$", name):
            return form
    if reading and (reading.delimiter or reading.quote or reading.escape):
        return "csv"
    return "fasttext"
