"""The input formats. A new one is a function that gives a `Table`, and an entry in `FORMATS`."""

import re
from pathlib import PurePath
from typing import NamedTuple

from fasttext_app.storage.compression import COMPRESSIONS


class Format(NamedTuple):
    extensions: str | None = None  # A regular expression.
    reader: str | None = None  # `module:function`, imported on first use. None: plain text.
    seeks: bool = False  # The reader needs random access to the file.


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


def format_of(path: PurePath) -> str:
    """The format that the extension names, under any compression. By default, lines of text."""
    name = (path.stem if path.suffix.lower() in COMPRESSIONS else path.name).lower()
    for form, entry in FORMATS.items():
        if entry.extensions and re.search(rf"\.({entry.extensions})$", name):
            return form
    return "fasttext"
