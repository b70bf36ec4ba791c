"""The unlabelled texts: kept on disk, and labelled a random sample at a time."""

import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from fasttext_app.config import Features
from fasttext_app.data.shuffle import RUN_BYTES, Shuffler, Texts
from fasttext_app.data.splits import Keys, text_keys
from fasttext_app.errors import UserError, option
from fasttext_app.features.encoder import Encoder
from fasttext_app.features.vocabulary import KeyIndex, Vocabulary
from fasttext_app.io.batch import Batch, no_labels, sized
from fasttext_app.io.fields import Field, cells_for
from fasttext_app.native import arrow
from fasttext_app.ragged import Ragged
from fasttext_app.storage.spool import Spool
from fasttext_app.tasks.targets import Labels
from fasttext_app.teaching.labellers import Labeller
from fasttext_app.teaching.teachers import Advance, Teacher

log = logging.getLogger(__name__)

SAMPLE_TEXTS = 16_000  # The search for neighbours takes time in proportion to its square.
_SAMPLE_BYTES = 2**27
_ORIGIN = "the pool"

Columns = list[pa.LargeStringArray]


class Pool:
    """Distinct texts, shuffled and cut into samples. Copies of a text count once."""

    def __init__(self, batches: Iterable[Batch], excluded: Keys, seed: int) -> None:
        """Blank texts, and those whose key is `excluded`, are left out."""
        shuffler = Shuffler(RUN_BYTES, seed)
        seen = KeyIndex()
        seen.add(excluded.view(np.int64))
        excluded_count = seen.size
        self.fields: tuple[Field, ...] = ()  # Those of its first texts.
        origin = _ORIGIN
        read = labelled_copies = 0
        for batch in batches:
            origin = batch.origin
            batch = batch.select(~batch.blank())
            if not read:
                self.fields = tuple(batch.fields)
            numbers, firsts = seen.add(copy_keys(batch).view(np.int64))
            read += len(batch)
            labelled_copies += int((numbers < excluded_count).sum())
            if len(firsts):
                empty = Labels(Ragged(np.empty(0, np.int32), np.zeros(len(firsts) + 1, np.int64)))
                columns = batch.texts, *self._cells(batch)
                strings, *others = (cells.take(arrow.from_numpy(firsts)) for cells in columns)
                shuffler.add(Texts(strings, empty, others=tuple(others)))
        self.size = seen.size - excluded_count
        if not self.size:
            reason = "only copies of labelled or validation texts" if read else "no texts"
            raise UserError(
                f"The pool, {origin}, has {reason}. Give {option('unlabelled')} other texts."
            )
        _log_size(self.size, labelled_copies, read - labelled_copies - self.size)

        self._samples: Spool[Columns] = Spool()
        self._sizes: list[int] = []
        for sample in _even_samples(shuffler, self.size):
            # A slice of an Arrow array would be stored with all that it was cut from.
            self._samples.append([pa.concat_arrays([cells]) for cells in sample])
            self._sizes.append(len(sample[0]))

    def size_of(self, samples: int | None) -> int:
        """The number of texts in the first `samples` samples, or in all."""
        return sum(self._sizes[:samples])

    def labelled(
        self, teacher: Teacher, labeller: Labeller, advance: Advance, samples: int | None = None
    ) -> Iterator[Batch]:
        """The texts of the first `samples` samples, or of all, with soft targets.

        Every call gives them in the same order.
        """
        names = arrow.strings(labeller.labels)
        for number in range(len(self._samples))[:samples]:
            strings, *others = self._samples[number]
            texts = strings.to_pylist()
            outputs = labeller.label_pool(texts, teacher.outputs(texts, advance))
            batch = Batch(strings, no_labels(len(texts)), _ORIGIN, np.arange(len(texts)) + 1)
            batch = replace(batch, fields=dict(zip(self.fields, others, strict=True)))
            targets = labeller.task.soft_targets(outputs)
            yield from sized(replace(batch, **targets.batch_fields(names)))

    def with_its_fields(self, batch: Batch) -> Batch:
        """Plain texts, as rows like the pool's."""
        return replace(batch, fields=dict(zip(self.fields, self._cells(batch), strict=True)))

    def _cells(self, batch: Batch) -> Columns:
        return cells_for(self.fields, batch.texts, batch.fields)


def _log_size(size: int, labelled_copies: int, repeats: int) -> None:
    left_out = []
    if labelled_copies:
        left_out.append(f"{labelled_copies:,} copies of labelled or validation texts")
    if repeats:
        left_out.append(f"{repeats:,} repeats")
    without = f", without {' and '.join(left_out)}" if left_out else ""
    log.info(f"The pool has {size:,} texts{without}.")


def _even_samples(shuffler: Shuffler, total: int) -> Iterator[Columns]:
    """Each has the whole texts, and then their fields.

    They are of about equal sizes, so that the last has as many neighbours to offer as the first.
    """
    wanted = math.ceil(total / math.ceil(total / SAMPLE_TEXTS))
    held: Columns = []
    for gather in shuffler.shuffled():
        texts = gather()
        added = [texts.strings, *texts.others]
        held = list(map(pa.concat_arrays, zip(held, added, strict=True))) if held else added
        while len(held[0]) >= wanted or held[0].nbytes > _SAMPLE_BYTES:
            yield [cells[:wanted] for cells in held]
            held = [cells[wanted:] for cells in held]
    if len(held[0]):
        yield held


def copy_keys(batch: Batch) -> Keys:
    """Texts with the same words in the same order share a key."""
    features = Features(strip_invisible=True, oov_buckets=10**7, char_ngrams=(0, 0), buckets=10**8)
    encoder = Encoder(features, Vocabulary(arrow.strings([])))
    return text_keys(encoder.encode(batch.texts), encoder.stride)
