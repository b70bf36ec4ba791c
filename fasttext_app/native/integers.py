"""A lazy view of `integer_instructions.py`. Numba is imported only when a kernel is compiled."""

from typing import Any

from fasttext_app.native import INTEGER_LANES

WIDTH = INTEGER_LANES


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    from fasttext_app.native import integer_instructions

    return getattr(integer_instructions, name)
