"""fastText's Python interface: `import fasttext_app.compat as fasttext` runs existing code.

The rest of this package is its file format and its command line. See `docs/from-fasttext.md`.
"""

import sys

from fasttext_app.compat import FastText
from fasttext_app.compat.FastText import (
    BOW,
    EOS,
    EOW,
    load_model,
    tokenize,
    train_supervised,
    train_unsupervised,
)

__all__ = [
    "BOW",
    "EOS",
    "EOW",
    "FastText",
    "install",
    "load_model",
    "tokenize",
    "train_supervised",
    "train_unsupervised",
]


def install() -> None:
    """Make every later `import fasttext` in this process give this package."""
    sys.modules.update({"fasttext": sys.modules[__name__], "fasttext.FastText": FastText})
