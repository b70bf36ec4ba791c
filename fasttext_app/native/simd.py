"""`instructions.py`, whose import of Numba is put off until a kernel that uses it is compiled."""

from typing import Any

LANES = 8


def __getattr__(name: str) -> Any:
    if name.startswith("_"):  # Python asks every module for names such as `__path__`.
        raise AttributeError(name)
    from fasttext_app.native import instructions

    return getattr(instructions, name)
