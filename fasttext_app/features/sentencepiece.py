"""SentencePiece. A text is rewritten as its pieces, spaced apart, which then count as words."""

import io
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.config import Features
from fasttext_app.errors import MissingPackage, UserError, option, require
from fasttext_app.features.vocabulary import MIN_TEXTS
from fasttext_app.native import arrow
from fasttext_app.native import compute as pc
from fasttext_app.native.characters import LABEL_PREFIX, character_start

log = logging.getLogger(__name__)

SAMPLE_BYTES = 2**22  # About how much text a tokenizer is trained on.
# A longer text is split in parts, since the library needs 100 bytes of memory for each byte.
PART_BYTES = 2**20
_SAMPLE_CHARACTERS = 1000  # Texts are cut to this, as SentencePiece skips any over 4,192 bytes.
_BYTE_PIECES = 256  # Spell any character that has no piece.


class SentencePieceTokenizer:
    """Splits texts into pieces.

    Raises `ValueError` if `model` is not the content of a SentencePiece model file.
    """

    def __init__(self, model: bytes) -> None:
        library = require("sentencepiece", "The sentencepiece tokenizer")
        self.model = model
        self._processor = library.SentencePieceProcessor()
        try:
            self._processor.load_from_serialized_proto(model)
        except RuntimeError as error:
            raise ValueError("it is not a SentencePiece model") from error
        self._names = arrow.strings(self._processor.id_to_piece(list(range(len(self._processor)))))

    @classmethod
    def read(cls, path: Path) -> "SentencePieceTokenizer":
        try:
            return cls(path.read_bytes())
        except OSError as error:
            raise UserError(f"Cannot read the tokenizer {path}: {error.strerror}.") from error
        except MissingPackage:
            raise
        except ValueError as error:
            raise UserError(f"Cannot use {path}: {error}. Name its .model file.") from error

    @classmethod
    def train(
        cls, texts: Sequence[pa.LargeStringArray], settings: Features
    ) -> "SentencePieceTokenizer":
        size = settings.vocab_size
        sample = _sample(texts)
        model = io.BytesIO()
        try:
            require("sentencepiece", "The sentencepiece tokenizer").SentencePieceTrainer.train(
                sentence_iterator=iter(sample),
                model_writer=model,
                vocab_size=size,
                hard_vocab_limit=False,
                byte_fallback=True,
                normalization_rule_name="identity",  # `normalize` and `lowercase` have done that.
                num_threads=1,  # The pieces would depend on the number.
                minloglevel=2,
            )
        except RuntimeError as error:
            least = _BYTE_PIECES + len(set("".join(sample))) + 4
            advice = (
                f"Raise {option('vocab_size')} to {least:,} or more" if size < least else str(error)
            )
            raise UserError(f"SentencePiece could not learn {size:,} pieces. {advice}.") from error
        pieces = cls(model.getvalue())
        if len(pieces._names) < size:
            log.info(f"Lowered vocab_size to {len(pieces._names):,}: the text has no more pieces.")
        return pieces._without_rare_pieces(sample) if settings.hides_rare_words else pieces

    def _without_rare_pieces(self, sample: list[str]) -> "SentencePieceTokenizer":
        """Remove the rare pieces from a SentencePiece model.

        A piece can be a whole password. Shorter pieces, or bytes, stand in for those removed.
        """
        try:
            from sentencepiece.sentencepiece_model_pb2 import ModelProto
        except ImportError as error:
            raise MissingPackage(
                "Learning SentencePiece's pieces needs protobuf. "
                "Install it with: pip install protobuf"
            ) from error
        texts = {tuple(row) for row in self._processor.encode(sample, num_threads=1)}
        counts = Counter(chain.from_iterable(map(set, texts)))
        model = ModelProto.FromString(self.model)
        kept = [
            piece
            for number, piece in enumerate(model.pieces)
            if piece.type != piece.NORMAL or piece.piece == "▁" or counts[number] >= MIN_TEXTS
        ]
        model.ClearField("pieces")
        model.pieces.extend(kept)
        return SentencePieceTokenizer(model.SerializeToString())

    def split(self, texts: pa.LargeStringArray) -> pa.LargeStringArray:
        lines = _one_line(texts)
        if np.diff(arrow.to_bytes(lines)[1]).max(initial=0) <= PART_BYTES:
            return self._split(lines)
        data = bytearray()
        offsets = [0]
        for row in range(len(lines)):
            for number, part in enumerate(_parts(arrow.to_bytes(lines[row : row + 1])[0])):
                data += b" " if number else b""
                data += arrow.to_bytes(self._split(arrow.raw_strings([part])))[0].data
            offsets.append(len(data))
        return arrow.from_bytes(np.frombuffer(data, np.uint8), np.array(offsets, np.int64))

    def _split(self, lines: pa.LargeStringArray) -> pa.LargeStringArray:
        rows = self._processor.encode(lines.to_pylist(), num_threads=1)
        offsets = arrow.offsets_of([len(row) for row in rows])
        ids = np.fromiter(chain.from_iterable(rows), np.int32, offsets[-1])
        names = arrow.lists(self._names.take(arrow.from_numpy(ids)), offsets)
        return pc.binary_join(names, arrow.string(" "))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SentencePieceTokenizer) and self.model == other.model


def _one_line(texts: pa.LargeStringArray) -> pa.LargeStringArray:
    """Line breaks, tabs and labels become spaces, as they do under the other tokenizers."""
    return pc.replace_substring_regex(texts, rf"(^|\s){LABEL_PREFIX}\S*|[\x00-\x1f]", " ")


def _parts(data: NDArray[np.uint8]) -> Iterator[bytes]:
    """Cut at spaces, which no piece spans, or else between two characters."""
    while len(data) > PART_BYTES:
        end = data[:PART_BYTES].tobytes().rfind(b" ")
        end = end if end > 0 else character_start(data, PART_BYTES)
        yield data[:end].tobytes()
        data = data[end:]
    yield data.tobytes()


def _sample(texts: Sequence[pa.LargeStringArray]) -> list[str]:
    starts = pc.utf8_slice_codeunits(pa.chunked_array(texts), 0, _SAMPLE_CHARACTERS)
    count = max(1, len(starts) * SAMPLE_BYTES // max(1, starts.nbytes))
    chosen = np.random.default_rng(0).permutation(len(starts))[:count]
    return _one_line(starts.take(arrow.from_numpy(chosen))).to_pylist()
