"""Migrates version 1 pickles of a fastText model, which hold the internal objects themselves.

Four of their classes are gone. Importing this module lets `pickle` find a plain namespace under
each name, and `codec` where it was. The other classes must keep their names, but only their stored
fields are read.
"""

import sys
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from fasttext_app.model import packing
from fasttext_app.model.container import Arrays, Description
from fasttext_app.model.fasttext import codec

_REMOVED = {
    "compat.scorer": "Scorer",
    "features.pieces": "Pieces",
    "features.weights": "Weigher",
    "model.calibration": "Calibration",
}

sys.modules["fasttext_app.compat.codec"] = codec
for _path, _name in _REMOVED.items():
    _module = sys.modules[f"fasttext_app.{_path}"] = ModuleType(f"fasttext_app.{_path}")
    setattr(_module, _name, SimpleNamespace)


def migrate(old: dict[str, Any]) -> tuple[Any, ...]:
    """The state that `_FastText.__getstate__` gives today, from the attributes of version 1."""
    stored = old["_stored"]
    content = codec.to_bytes(stored) if stored else _packed(old["_model"])
    internal = "_model", "_stored", "_prefix", "_words", "_labels", "scorer"
    return content, old["_prefix"], {name: old[name] for name in old if name not in internal}


def _packed(model: Any) -> tuple[Description, Arrays]:
    """The content of a version 3 model file."""
    encoder = model.encoder
    weigher = model.weigher
    description = {
        "version": 3,
        "labels": model.labels,
        "features": vars(encoder.settings),
        "bags": vars(weigher.settings),
        "training": vars(model.training),
        "rare_idf": weigher.rare_idf,
        "stepped": model.stepped,
        "label_prefix": model.label_prefix,
        "calibration": model.calibration and vars(model.calibration),
        "code_bits": model.code_bits,
    }
    arrays = {
        "vocabulary": encoder.vocabulary.to_lines(),
        "row_ids": weigher.row_ids,
        "idf": weigher.idf,
        "output": model.output,
        "bias": model.bias,
    }
    if model.label_counts is not None:
        arrays["label_counts"] = model.label_counts
    if encoder.pieces:
        arrays["tokenizer"] = np.frombuffer(encoder.pieces.model, np.uint8)
    for name, tables in (("table", model.tables), ("folded", model.folded)):
        arrays |= {f"{name}.{number}": table for number, table in enumerate(tables)}
    return description, packing.packed(arrays, model.code_bits) if model.code_bits else arrays
