"""Turning annotated Python functions into cached machine code.

A kernel's annotations are its one signature: `In[dtype]` and `Out[dtype]` are flat, contiguous
arrays that it reads and writes. With one signature a kernel compiles once, refuses a wrong dtype,
and processes that start together all write the same cache entry. Kernels allocate nothing and
check no bounds, so their callers size the outputs and validate the inputs.
"""

import functools
import inspect
import logging
import threading
from collections.abc import Callable
from typing import Annotated, Any, TypeVar, cast, get_args, get_type_hints

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache, NullCache
from numpy.typing import NDArray

log = logging.getLogger(__name__)

Scalar = TypeVar("Scalar", bound=np.generic)
Function = TypeVar("Function", bound=Callable[..., Any])
In = Annotated[NDArray[Scalar], "read"]
Out = Annotated[NDArray[Scalar], "write"]

_SCALARS = {int: numba.int64, float: numba.float32, bool: numba.boolean}
_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},  # Not nnan or ninf: we look for both.
    "_nrt": False,  # No reference counts, which threads sharing an array would fight over.
}
_INTERNAL = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_compiling = threading.Lock()


def kernel(function: Function) -> Function:
    """Make a function that Python calls. It is compiled, or loaded, at its first call."""
    compiled = None

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal compiled
        if compiled is None:
            with _compiling:
                compiled = compiled or _compile(function)
        return compiled(*arguments)

    return cast(Function, call)


def inline(function: Function) -> Function:
    """Make a function that kernels call."""
    return cast(Function, numba.njit(forceinline=True, **_INTERNAL, **_OPTIONS)(function))


def nested(other: Function) -> Function:
    """Make a copy of a kernel that kernels call. It is compiled with the first that does."""
    return cast(Function, numba.njit(**_INTERNAL, **_OPTIONS)(inspect.unwrap(other)))


def _compile(function: Callable[..., Any]) -> Any:
    _keep_freed_blocks()
    hints = get_type_hints(function, include_extras=True)
    signature = tuple(_numba_type(hint) for name, hint in hints.items() if name != "return")
    with event.install_listener("numba:compile", _Notice()):
        try:
            return _compiled(function, signature, _Cache(function))
        except (RuntimeError, OSError):  # No cache folder is writable, or the disk is full.
            _say_once("Compiled kernels cannot be kept: set NUMBA_CACHE_DIR to a writable folder.")
            return _compiled(function, signature, NullCache())


def _compiled(function: Callable[..., Any], signature: tuple[Any, ...], cache: Any) -> Any:
    dispatcher = numba.njit(**_OPTIONS)(function)
    dispatcher._cache = cache
    dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


def _keep_freed_blocks() -> None:
    """Have the allocator reuse a batch's arrays, instead of asking the system for clean pages.

    glibc keeps blocks up to the size of the largest that has been freed, to a limit of 32 MB.
    """
    np.empty(2**24, np.uint8)


def _numba_type(hint: Any) -> Any:
    if hint in _SCALARS:
        return _SCALARS[hint]
    array, access = get_args(hint)
    while arguments := get_args(array):
        array = arguments[-1]
    element = numba.from_dtype(np.dtype(array))
    return numba.types.Array(element, 1, "C", readonly=access == "read")


@functools.cache
def _say_once(message: str) -> None:
    log.info(message)


class _Cache(FunctionCache):
    """Numba's own readies the whole compiler before it loads anything, which takes half a second.

    Code that allocates nothing has no need of that.
    """

    def load_overload(self, signature: tuple[Any, ...], context: Any) -> Any:
        return self._load_overload(signature, context)


class _Notice(event.Listener):
    """Numba reports a compilation only when its cache has missed."""

    def on_start(self, _: Any) -> None:
        _say_once("Compiling kernels for this processor. This happens once.")

    def on_end(self, _: Any) -> None:
        pass
