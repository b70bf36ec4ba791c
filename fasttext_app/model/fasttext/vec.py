"""The `.vec` format: a count and a width, then a word and its vector on each line."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.errors import UserError
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.fasttext.digits import format_rows
from fasttext_app.model.vectors import word_vectors
from fasttext_app.native import arrow
from fasttext_app.native import compute as pc
from fasttext_app.native.threads import ordered_map
from fasttext_app.storage.files import replacing
from fasttext_app.storage.outputs import WORD_VECTORS
from fasttext_app.storage.permissions import Readers

_DIGITS = 5
_FLOATS_PER_BATCH = 2**18


def vector_lines(vectors: NDArray[np.float32], names: pa.Array | None = None) -> memoryview:
    before = () if names is None else (names, arrow.string(" "))
    parts = *before, format_rows(vectors, _DIGITS), arrow.string("\n")
    return arrow.to_bytes(pc.binary_join_element_wise(*parts, arrow.string("")))[0].data


def write_vec(
    path: Path,
    names: pa.LargeStringArray,
    width: int,
    vectors: Callable[[slice], NDArray[np.float32]],
    threads: int,
    readers: Readers,
) -> None:
    """Write a `.vec` file.

    `vectors` returns the vectors of a slice of `names`.
    """
    WORD_VECTORS.check(path)
    step = max(1, _FLOATS_PER_BATCH // width)
    spans = (slice(start, start + step) for start in range(0, len(names), step))
    with replacing(path, readers=readers) as draft, draft.open("wb") as stream:
        stream.write(f"{len(names)} {width}\n".encode())
        stream.writelines(ordered_map(lambda s: vector_lines(vectors(s), names[s]), spans, threads))


def write_word_vectors(model: Classifier, path: Path, threads: int) -> None:
    words = model.encoder.vocabulary.words
    width = model.width
    write_vec(
        path, words, width, lambda span: word_vectors(model, words[span]), threads, model.readers
    )


def read_vec(
    path: Path, width: int | None = None
) -> tuple[pa.LargeStringArray, NDArray[np.float32]]:
    words: list[bytes] = []
    cells = bytearray()
    line = 1
    try:
        with path.open("rb") as stream, np.errstate(over="ignore"):
            count, found_width = map(int, stream.readline().decode("utf-8-sig").split())
            if count < 0 or not 0 < found_width < 2**31:
                raise ValueError
            width = width or found_width
            for line, fields in enumerate(map(bytes.split, stream), 2):  # noqa: B007
                if found_width != width or len(words) == count:
                    break
                if fields:
                    vector = np.array(list(map(float, fields[1:])), np.float32)
                    if len(vector) != width or not np.isfinite(vector).all():
                        raise ValueError
                    words.append(fields[0])
                    cells += vector.tobytes()
    except OSError as error:
        raise UserError(f"Cannot read the vectors {path}: {error.strerror or error}.") from error
    except ValueError as error:
        form = f"a word and {width} numbers" if line > 1 else "the number of words and their dim"
        raise UserError(f"{path}, line {line}: a .vec file has {form} here.") from error
    if found_width != width:
        raise UserError(
            f"The vectors in {path} have dim {found_width}, not {width}. Set dim to it."
        )
    if len(words) != count:
        raise UserError(f"{path} has {len(words):,} of its {count:,} vectors. Copy it again.")
    return arrow.raw_strings(words), np.frombuffer(cells, np.float32).reshape(count, width)
