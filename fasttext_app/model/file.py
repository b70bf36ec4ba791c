"""The model file: safetensors, with a description in one metadata key. See `docs/formats.md`."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from fasttext_app.config import Bags, Features, Training
from fasttext_app.errors import MissingPackage, UserError
from fasttext_app.features.encoder import Encoder
from fasttext_app.features.sentencepiece import SentencePieceTokenizer
from fasttext_app.features.tfidf import TfidfTransform
from fasttext_app.features.vocabulary import Vocabulary
from fasttext_app.losses import TREE, loss_named
from fasttext_app.model import container, packing
from fasttext_app.model.classifier import Calibration, Classifier
from fasttext_app.model.container import Arrays, Description
from fasttext_app.model.head import MOST_ODDS, Head
from fasttext_app.model.tables import is_sparse
from fasttext_app.native.characters import LABEL_PREFIX
from fasttext_app.storage.files import Readable, check_writable, replacing
from fasttext_app.tasks import TASKS, implied_task

VERSION = 4  # A model is written in the lowest version that holds it, for earlier releases.
FASTTEXT_MAGIC = (793712314).to_bytes(4, "little")
_KEY = "fasttext_app"
_ARRAYS = (
    r"vocabulary|tokenizer|row_ids|idf|output|bias|label_counts|id_gaps|idf_levels|idf_codes"
    r"|label_clusters"
    r"|(table|folded|codes|scales)\.[01]"
)


def pack(classifier: Classifier) -> tuple[Description, Arrays]:
    tfidf, head, calibration = classifier.tfidf, classifier.head, classifier.calibration
    description = {
        "version": 3 if classifier.code_bits else 2,
        "labels": classifier.labels,
        "features": classifier.encoder.settings.to_stored(),
        "bags": asdict(tfidf.settings),
        "training": classifier.training.to_stored(),
        "rare_idf": tfidf.rare_idf,
        "stepped": head.stepped,
        "label_prefix": classifier.label_prefix,
        "calibration": calibration and asdict(calibration),
    }
    has_new_settings = bool(
        classifier.encoder.settings.strip_invisible or classifier.training.relevance
    )
    has_new_settings |= classifier.task.numeric or loss_named(classifier.training.loss).batched
    if (added := _since_version_4(classifier)) or has_new_settings:
        description |= added | {"version": 4}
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
        description["code_bits"] = bits
        arrays = packing.packed(arrays, bits)
    return description, arrays


def _since_version_4(classifier: Classifier) -> Description:
    """The keys that differ from what an earlier version implies."""
    has_thresholds = bool(classifier.calibration and classifier.calibration.thresholds)
    keys: Description = {}
    if classifier.task.name != implied_task(classifier.training, has_thresholds).name:
        keys["task"] = classifier.task.name
    if (head := classifier.head).rescaling != (1, 0) or head.bend[1]:
        keys["rescaling"] = [*head.rescaling, *head.bend]
    if head.odds:
        keys["odds"] = list(head.odds)
    if classifier.text_columns:
        keys["text_columns"] = list(classifier.text_columns)
    if (width := classifier.head.weight.shape[1]) != classifier.width:
        keys["stored_width"] = width
    return keys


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
    labels, bags = description["labels"], Bags(**description["bags"])
    training = Training.from_stored(description["training"])
    prefix = description.get("label_prefix", LABEL_PREFIX)
    columns = description.get("text_columns", [])
    for names in (labels, columns, [prefix]):
        if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise ValueError("its labels or columns are not a list of names")
        "".join(names).encode()  # JSON can spell half of a surrogate pair.
    if training.dim is None or training.loss is None:
        raise ValueError("its dimension or loss is missing")
    features, pieces = Features.from_stored(description["features"]), None
    words = array("vocabulary", (None,), np.uint8)
    vocabulary = Vocabulary.from_lines(words, any_bytes=features.tokenizer == "fasttext")
    if features.tokenizer == "sentencepiece":
        pieces = SentencePieceTokenizer(array("tokenizer", (None,), np.uint8).tobytes())
    encoder = Encoder(features, vocabulary, pieces)

    widths = bags.widths(training.dim)
    if (width := description.get("stored_width")) is not None:
        if bags.ngram_dim or not isinstance(width, int) or not 0 < width <= training.dim:
            raise ValueError("its stored width does not match its dimension")
        widths = [width]
    if bits := description.get("code_bits", 0):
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
    if compact and (np.diff(row_ids) < 0).any():  # As fastText leaves them when it prunes.
        order = np.argsort(row_ids)
        row_ids, idf = row_ids[order], idf[order] if len(idf) else idf
        arrays = _reordered(arrays, order, int(is_word.sum()))
    tfidf = TfidfTransform(bags, row_ids, idf, rare_idf, encoder, compact)

    small_arrays = idf, rare_idf, arrays["output"], arrays["bias"]
    if not all(np.isfinite(small).all() for small in small_arrays):
        raise ValueError("a weight is not a number")

    calibration = Calibration(**stored) if (stored := description.get("calibration")) else None
    if calibration and len(calibration.thresholds) not in (0, len(labels)):
        raise ValueError("its thresholds do not match its labels")
    loss = loss_named(training.loss)
    scale, shift, knee, slope = map(float, description.get("rescaling", (1, 0, 0, 0)))
    if not (np.abs([scale, shift, knee, slope]).max() < 1e9 and scale > 1e-9 and slope >= 0):
        raise ValueError("its calibration is inconsistent")
    if (odds := description.get("odds")) is not None:
        power, factor = odds = tuple(map(float, odds))
        if not (loss.batched and 0 < power <= MOST_ODDS[0] and 0 < factor <= MOST_ODDS[1]):
            raise ValueError("its calibration is inconsistent")
    counted = "label_counts" in arrays or loss.activation == TREE
    head = Head(
        array("output", (len(labels), sum(widths)), np.float32),
        array("bias", (len(labels),), np.float32),
        loss.activation,
        array("label_counts", (len(labels),), np.int64) if counted else None,
        bool(description.get("stepped")),
        (scale, shift),
        (knee, slope),
        array("label_clusters", (len(labels),), np.int32) if "label_clusters" in arrays else None,
        odds,
    )
    is_folded = "folded.0" in arrays or "folded.1" in arrays
    if head.clusters is not None:
        from fasttext_app.model.shortlist import are_usable

        if not (loss.batched and are_usable(head.clusters)):
            raise ValueError("its clusters of labels are inconsistent")
    implied = implied_task(training, bool(calibration and calibration.thresholds))
    task = TASKS[description.get("task", implied.name)]
    if task.numeric != loss.numeric or (task.numeric and (len(labels) != 1 or calibration)):
        raise ValueError("its task does not match its loss")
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
    )


def _reordered(arrays: Arrays, order: np.ndarray, words: int) -> Arrays:
    """With the tables' rows in this order. If there are two, the first has `words` rows."""
    orders = [order[:words], order[words:] - words] if "table.1" in arrays else [order]
    names = {f"{kind}.{n}": rows for kind in ("table", "folded") for n, rows in enumerate(orders)}
    return {name: each[names[name]] if name in names else each for name, each in arrays.items()}


def size_of(classifier: Classifier) -> int:
    """The bytes that `save` would write."""
    return container.size_of(_KEY, *pack(classifier))


def save(classifier: Classifier, path: Path) -> None:
    check_writable(path)
    with replacing(path) as draft:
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
