"""A lazy view of `instructions.py`. Numba is imported only when a kernel is compiled."""

from typing import Any

from fasttext_app.native import FLOAT_LANES

LANES = FLOAT_LANES


def __getattr__(name: str) -> Any:
    if name.startswith("_"):  # Python asks every module for names such as `__path__`.
        raise AttributeError(name)
    from fasttext_app.native import instructions

    return getattr(instructions, name)
