"""The functions of `pyarrow.compute`, each made when it is first used.

Importing `pyarrow.compute` writes a docstring for each of its 300 functions, which takes longer
than importing pyarrow. An array's methods that compute, such as `take`, `filter` and `cast`,
import it too. The common paths of the commands call the functions here instead.
"""

import functools
from collections.abc import Callable
from typing import Any

import pyarrow as pa
from pyarrow import _compute


def cast(values: Any, kind: pa.DataType) -> Any:
    return _compute.call_function("cast", [values], _compute.CastOptions.safe(kind))


def __getattr__(name: str) -> Callable[..., Any]:
    return _function(name)


@functools.cache
def _function(name: str) -> Callable[..., Any]:
    """A function that takes its arrays, and then its options."""
    try:
        function = _compute.get_function(name)
    except KeyError:
        raise AttributeError(f"Arrow has no compute function {name!r}") from None

    def call(*arguments: Any, **keywords: Any) -> Any:
        count = len(arguments) if function.arity is Ellipsis else function.arity
        options = None
        if arguments[count:] or keywords:
            options = getattr(_compute, function._doc.options_class)(*arguments[count:], **keywords)
        return function.call(arguments[:count], options)

    return call
