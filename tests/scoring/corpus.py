import json

import pyarrow as pa
import pyarrow.parquet as pq

from fasttext_app.storage.compression import through_compression
from fasttext_app.storage.listing import one_file
from tests.helpers import FIXTURES, TEST, examples_of

TEXTS = [text.replace(" ", "\n", 1) for text in examples_of(TEST)[0]] + [""]
ROWS = [{"id": n, "meta": {"url": f"é{n}"}, "text": text} for n, text in enumerate(TEXTS)]
NAMES = ["a.jsonl", "deep/b.json.gz", "deep/c.jsonl.zst", "deep/er/d.parquet"]


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        return pq.write_table(pa.Table.from_pylist(rows), path)
    with through_compression(path.open("wb"), path, "wb") as stream:
        stream.write("".join(json.dumps(row) + "\n" for row in rows).encode())


def read(path):
    if path.suffix == ".parquet":
        return pq.ParquetFile(path).read().to_pylist()
    with one_file(path).opened() as stream:
        return list(map(json.loads, stream))


def contents(folder):
    """Every file of an output but the job's record, by name."""
    files = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    return {str(name): (folder / name).read_bytes() for name in files if name.parts[0] != ".score"}


def recipe_of(model_file):
    """Two steps that use most of what a step can do."""
    first = {"keep_above": {"bug": 0.9, "*": 0.4}, "prefix": "topic_", "k": 2}
    second = {"label": "bug", "keep_top": 0.8, "by": "topic_label", "at_most": 9}
    second |= {"first_bytes": 30, "clean": "openlid"}
    return [first | {"model": model_file}, second | {"model": FIXTURES / "classic-v1.safetensors"}]
