"""The model file: safetensors, with a description in one metadata key.

The key `fasttext_app` holds sorted JSON, with no paths or times. A release writes only the newest
version and reads every earlier one, by `migrations.py`. `tests/fixtures` has an example of each.

Keys:
    version, checksum: See `container.py`.
    task, labels: A regression has one label, `value`. fastText's unsupervised models have none.
    tree: Only for that task: the `separator` in `labels`, and the `parent_columns`.
    label_prefix: What fastText's interfaces put before each label.
    text_columns: The columns that it was trained on.
    fields: Only if there are several. Each is a `Field` of `io/fields.py`.
    features, bags, training: The settings of `config.py`.
    rare_idf: The idf of an id with no row, which adds nothing to a text's vector but counts in
        the combiner's divisor. Under `count` weighting it is 1, or 0 if fastText pruned the model.
    stored_width: The columns of the one table and of `output`. The others, up to `dim`, are zero.
    code_bits: 0 unless the model is compressed. See `packing.py`.
    stepped: Whether the sigmoids of `ova` and `ns` come from fastText's table.
    rescaling: Calibration's scale and shift, which are already in the weights and which `--init`
        undoes. Then a knee and a slope: before a sigmoid, a score under the knee falls by the
        slope times the gap.
    odds: A power and a factor, under `sampled`. A softmax's share `s` becomes `o / (1 + o)`, where
        `o = factor × (s / (1.001 − s)) ** power`.
    calibration: Null, or the number of held-out `examples`, the best label's probability `cuts`
        with the `precisions` reached there, any per-label `thresholds`, and any `rejection`
        (`rejection.py`). If that rule `ranks`, the cuts are of its sureness. The precisions are
        those of the texts that it accepts.
    abstains: Whether a text in which the model knows nothing gets no label.
    card: See `card.py`. It gives labels by number, and no score depends on it.

Arrays:
    vocabulary: uint8. The words, each followed by a line feed. They are UTF-8, except that the
        `fasttext` tokenizer allows any bytes. The commonest come first. Equals are in the order
        of their hashes, so that the order says nothing of any text.
    tokenizer: uint8. The SentencePiece model, under that tokenizer.
    row_ids: int32. The id of each table row. With two tables, the first table's come first.
    idf: float32. Each row's inverse document frequency. It is empty under `count` weighting.
    table.0, table.1: float16 or float32, rows × width.
    folded.0, folded.1: Each table times its part of the output. They are present, and used to
        predict, when there are at most half as many labels as columns.
    output, bias: float32. Labels × the total width, and one for each label.
    label_counts: int64. Each label's training examples, from which `hs` builds its tree.
    label_clusters: int32. Each label's cluster, if there is a shortlist (`shortlist.py`). A
        cluster's centre is the mean of its rows of `output` and `bias`.

Ids:
    A word's id is its place in the vocabulary, or else `words + hash % oov_buckets`. N-gram
    bucket `b` has the id `words + oov_buckets + b`. Those are the main field's. Each other field
    has the next block of ids, in order. With two tables, all the blocks are in the second.

    - One of `n` other texts has 2²⁰ // `n` buckets for words, and then `buckets` / `n` for
      n-grams, rounded up. Its tokenizer is `unicode`.
    - One of `n` categories has 2²¹ // `n` ids. `features/categories.py` hashes a cell.
    - A number has an id for each edge, and `w` more, where `w` is a quarter of the bins, rounded
      down, or 1. A value has `w` ids, starting at the count of the edges that it reaches.

    If `char_ngram_bytes` is `r` × 1,000 with `r` between 0 and 1, the main field's bag of words is
    multiplied by √(2 / (1 + r²)), and its bag of characters by `r` times that.
"""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from fasttext_app.config import Bags, Features, Training
from fasttext_app.errors import MissingPackage, UserError
from fasttext_app.features.encoder import Encoder
from fasttext_app.features.sentencepiece import SentencePieceTokenizer
from fasttext_app.features.tfidf import TfidfTransform
from fasttext_app.features.vocabulary import Vocabulary
from fasttext_app.io.fields import stored_fields
from fasttext_app.model import container, packing
from fasttext_app.model.card import Card
from fasttext_app.model.classifier import Calibration, Classifier
from fasttext_app.model.container import Arrays, Description
from fasttext_app.model.head import MAX_ODDS, Head
from fasttext_app.model.migrations import VERSION, fingerprinted, migrated
from fasttext_app.model.rejection import Rejection
from fasttext_app.model.tables import is_sparse
from fasttext_app.storage.files import Readable, replacing
from fasttext_app.storage.outputs import MODEL
from fasttext_app.tasks.choice import TASKS
from fasttext_app.tasks.losses import TREE, loss_named

FASTTEXT_MAGIC = (793712314).to_bytes(4, "little")
_KEY = "fasttext_app"
_ARRAYS = (
    r"vocabulary|tokenizer|row_ids|idf|output|bias|label_counts|id_gaps|idf_levels|idf_codes"
    r"|label_clusters"
    r"|(table|folded|codes|scales)\.\d+"
)


def pack(classifier: Classifier) -> tuple[Description, Arrays]:
    tfidf = classifier.tfidf
    head = classifier.head
    calibration = classifier.calibration
    width = head.weight.shape[1]
    description = {
        "version": VERSION,
        "task": classifier.task.name,
        **classifier.task.stored(),
        "labels": classifier.labels,
        "label_prefix": classifier.label_prefix,
        "text_columns": list(classifier.text_columns),
        "features": asdict(classifier.encoder.settings),
        "bags": asdict(tfidf.settings),
        "training": asdict(classifier.training),
        "rare_idf": tfidf.rare_idf,
        "stored_width": None if width == classifier.width else width,
        "code_bits": classifier.code_bits,
        "stepped": head.stepped,
        "rescaling": [*head.rescaling, *head.bend],
        "odds": head.odds and list(head.odds),
        "calibration": calibration and _stored(calibration),
        "abstains": classifier.abstains,
        "card": classifier.card and classifier.card.stored(),
    }
    if classifier.encoder.fields:
        description["fields"] = [asdict(field) for field in classifier.encoder.fields]
    arrays: Arrays = {
        "vocabulary": classifier.encoder.vocabulary.to_lines(),
        "row_ids": tfidf.row_ids,
        "idf": tfidf.idf,
        "output": head.weight,
        "bias": head.bias,
    }
    if head.label_counts is not None:
        arrays["label_counts"] = head.label_counts
    if head.clusters is not None:
        arrays["label_clusters"] = head.clusters
    if classifier.encoder.pieces:
        arrays["tokenizer"] = np.frombuffer(classifier.encoder.pieces.model, np.uint8)
    for name, tables in (("table", classifier.tables), ("folded", classifier.folded)):
        arrays |= {f"{name}.{number}": table for number, table in enumerate(tables)}
    if bits := classifier.code_bits:
        arrays = packing.packed(arrays, bits)
    return description, arrays


def fingerprint(classifier: Classifier) -> int:
    """A checksum of the model that stays the same from one release to the next."""
    description, arrays = pack(replace(classifier, card=None))
    return container.checksum(fingerprinted(description), arrays)


def unpack(description: Description, arrays: Arrays) -> Classifier:
    """Check every shape and index that a kernel relies on. Raises `ValueError` or its kin."""

    def array(name: str, shape: tuple[int | None, ...], *dtypes: type) -> np.ndarray:
        found = arrays[name]
        sizes = zip(shape, found.shape, strict=True)
        if found.dtype not in dtypes or any(want not in (None, size) for want, size in sizes):
            raise ValueError(f"its {name} array has the wrong type or shape")
        return found

    def tables(name: str, widths: list[int]) -> tuple[np.ndarray, ...]:
        shapes = enumerate(zip(np.diff(tfidf.row_bounds).tolist(), widths, strict=True))
        return tuple(array(f"{name}.{n}", shape, np.float16, np.float32) for n, shape in shapes)

    container.check_names(arrays, _ARRAYS)
    description = migrated(description)
    features = Features(**description["features"])
    bags = Bags(**description["bags"])
    training = Training(**description["training"])
    labels = description["labels"]
    prefix = description["label_prefix"]
    columns = description["text_columns"]
    for names in (labels, columns, [prefix]):
        if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise ValueError("its labels or columns are not a list of names")
        "".join(names).encode()  # JSON can spell half of a surrogate pair.
    if training.dim is None or training.loss is None:
        raise ValueError("its dimension or loss is missing")
    pieces = None
    words = array("vocabulary", (None,), np.uint8)
    vocabulary = Vocabulary.from_lines(words, any_bytes=features.tokenizer == "fasttext")
    if features.tokenizer == "sentencepiece":
        pieces = SentencePieceTokenizer(array("tokenizer", (None,), np.uint8).tobytes())
    fields = stored_fields(description.get("fields", []))
    encoder = Encoder(features, vocabulary, pieces, fields=fields)

    widths = bags.widths(training.dim)
    if (width := description["stored_width"]) is not None:
        if bags.ngram_dim or not isinstance(width, int) or not 0 < width <= training.dim:
            raise ValueError("its stored width does not match its dimension")
        widths = [width]
    if bits := description["code_bits"]:
        arrays = packing.unpacked(arrays, bits, widths)
    row_ids = array("row_ids", (None,), np.int32)
    if row_ids.min(initial=0) < 0 or row_ids.max(initial=0) >= encoder.id_count:
        raise ValueError("it has ids beyond its table")
    is_word = row_ids < encoder.first_bucket
    if bags.ngram_dim and (is_word[1:] > is_word[:-1]).any():
        raise ValueError("its two tables' ids are mixed")
    idf = array("idf", (len(row_ids) if bags.weighting == "tfidf" else 0,), np.float32)
    rare_idf = float(description["rare_idf"])
    compact = bool(bits) or is_sparse(len(row_ids), encoder.id_count)
    tfidf = TfidfTransform(bags, row_ids, idf, rare_idf, encoder, compact)

    small_arrays = idf, rare_idf, arrays["output"], arrays["bias"]
    if not all(np.isfinite(small).all() for small in small_arrays):
        raise ValueError("a weight is not a number")

    calibration = _restored(stored) if (stored := description["calibration"]) else None
    if calibration and len(calibration.thresholds) not in (0, len(labels)):
        raise ValueError("its thresholds do not match its labels")
    loss = loss_named(training.loss)
    scale, shift, knee, slope = map(float, description["rescaling"])
    if not (np.abs([scale, shift, knee, slope]).max() < 1e9 and scale > 1e-9 and slope >= 0):
        raise ValueError("its calibration is inconsistent")
    if (odds := description["odds"]) is not None:
        power, factor = odds = tuple(map(float, odds))
        if not (loss.batched and 0 < power <= MAX_ODDS[0] and 0 < factor <= MAX_ODDS[1]):
            raise ValueError("its calibration is inconsistent")
    counted = "label_counts" in arrays or loss.activation == TREE
    head = Head(
        array("output", (len(labels), sum(widths)), np.float32),
        array("bias", (len(labels),), np.float32),
        loss.activation,
        array("label_counts", (len(labels),), np.int64) if counted else None,
        bool(description["stepped"]),
        (scale, shift),
        (knee, slope),
        array("label_clusters", (len(labels),), np.int32) if "label_clusters" in arrays else None,
        odds,
    )
    is_folded = any(name.startswith("folded.") for name in arrays)
    if head.clusters is not None:
        from fasttext_app.model.shortlist import are_usable

        if not (loss.batched and are_usable(head.clusters)):
            raise ValueError("its clusters of labels are inconsistent")
    task = TASKS[description["task"]].restored(description)
    if not task.suits(loss, len(labels)) or (calibration and not task.calibrates):
        raise ValueError("its task does not match its loss")
    card = description.get("card")
    return Classifier(
        encoder,
        tfidf,
        labels,
        training,
        tables("table", widths),
        head,
        tables("folded", [len(labels)] * len(widths)) if is_folded else (),
        task,
        prefix,
        calibration,
        bits,
        tuple(columns),
        abstains=bool(description["abstains"]),
        card=Card.from_stored(card, len(labels)) if card else None,
    )


def _stored(calibration: Calibration) -> Description:
    """With no key for a rule that it lacks, which keeps an older model's fingerprint."""
    return {key: value for key, value in asdict(calibration).items() if value is not None}


def _restored(stored: Description) -> Calibration:
    if "rejection" in stored:
        stored = stored | {"rejection": Rejection(**stored["rejection"])}
    return Calibration(**stored)


def size_of(classifier: Classifier) -> int:
    """The bytes that `save` would write."""
    return container.size_of(_KEY, *pack(classifier))


def save(classifier: Classifier, path: Path) -> None:
    MODEL.check(path)
    with replacing(path, readers=classifier.readers) as draft:
        container.write(draft, _KEY, *pack(classifier))


def is_fasttext(path: Readable) -> bool:
    """Whether this is one of fastText's files instead, whatever its name."""
    try:
        with path.open("rb") as stream:
            return stream.read(len(FASTTEXT_MAGIC)) == FASTTEXT_MAGIC
    except OSError:
        return False  # `load` says why.


def load(path: Readable, verify: bool = True) -> Classifier:
    """Map the file into memory. `verify` also reads it all, to compare it with its checksum."""
    try:
        return replace(unpack(*container.mapped(path, _KEY, VERSION, verify)), origin=str(path))
    except (MissingPackage, container.Newer):
        raise
    except OSError as error:
        raise UserError(f"Cannot read the model {path}: {error.strerror or error}.") from error
    except container.DAMAGE as error:
        raise UserError(
            f"{path} is not a fasttext-app model, or is damaged ({str(error).rstrip('.')}). "
            "Check the path, or copy or train the model again."
        ) from error
