"""Turning annotated Python functions into machine code, and calling it.

A kernel's annotations are its one signature: `In[dtype]` and `Out[dtype]` are flat, contiguous
arrays that it reads and writes. A `NamedTuple` with such annotations is a group of arguments.

Kernels allocate nothing and check no bounds, so their callers size the outputs and validate the
inputs. Their code then needs nothing of Numba's to run, and Numba, which takes longer to import
than a small set takes to train, is imported only to compile.
"""

import ctypes
import functools
import inspect
import operator
import os
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import source_hash
from types import CodeType
from typing import Any, TypeVar, cast, get_args

import numpy as np

from fasttext_app.native import objects
from fasttext_app.native.frames import NUMBER_FORMATS, frame_size, is_group, kind_of, packers_of
from fasttext_app.native.frames import In as In
from fasttext_app.native.frames import Out as Out

Function = TypeVar("Function", bound=Callable[..., Any])

_loading = threading.Lock()
if hasattr(os, "register_at_fork"):  # A forked child must not inherit the lock while it is held.
    os.register_at_fork(
        before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release
    )


def kernel(function: Function) -> Function:
    """Make a function that Python calls. It is compiled, or loaded, at its first call."""
    return cast(Function, Kernel(function))


def inline(function: Function) -> Function:
    """Make a function that kernels call."""
    return cast(Function, _Callee(function, forceinline=True))


def nested(other: Function) -> Function:
    """Make a copy of a kernel that kernels call. It is compiled with the first that does."""
    return cast(Function, _Callee(inspect.unwrap(other), forceinline=False))


def ending_with(function: Callable[..., Any], *last: Any) -> Callable[..., Any]:
    """A kernel whose `last` arguments are fixed, and are checked once instead of at every call."""
    code = cast(Kernel, function).code()
    end = code.frame(last, -len(last))
    # `end` holds only the arrays' addresses, so `_alive` keeps them from being freed.
    return lambda *first, _alive=last: code.run(code.frame(first, 0) + end)


class Kernel:
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._code: _Code | None = None

    def __call__(self, *arguments: Any) -> Any:
        code = self.code()
        return code.run(code.frame(arguments, 0))

    def code(self) -> "_Code":
        if self._code is None:
            with _loading:
                self._code = self._code or _Code(objects.load(self.source()), *self._signature)
        return self._code

    def source(self) -> objects.Source:
        function = inspect.unwrap(self)
        (kinds, results) = self._signature

        def compiled() -> list[bytes]:
            from fasttext_app.native.compiler import compile_kernel

            with ThreadPoolExecutor(1) as pool:  # On this thread, LLVM might swallow a Ctrl-C.
                return pool.submit(compile_kernel, function, kinds, results).result()

        name = f"{function.__module__}.{function.__qualname__}"
        cache_key = kinds, results, _digest(function)
        return objects.Source(name, repr(cache_key), compiled)

    @functools.cached_property
    def _signature(self) -> tuple[list[Any], Sequence[type]]:
        """The kinds of the parameters, and the types of the results."""
        hints = inspect.get_annotations(inspect.unwrap(self), eval_str=True)
        result = hints.pop("return")
        results = get_args(result) or ([result] if result in NUMBER_FORMATS else [])
        return [kind_of(hint) for hint in hints.values()], results


class _Code:
    """A kernel's machine code, which takes its arguments as a frame: see `frames.py`."""

    def __init__(
        self, entry: Callable[..., int], kinds: list[Any], results: Sequence[type]
    ) -> None:
        self._entry = entry
        self._packers = packers_of(kinds)
        self._size = sum(map(frame_size, kinds))
        self._results = struct.Struct("".join(NUMBER_FORMATS[kind] for kind in results))
        self._answer = ctypes.c_int64 * len(results)
        _keep_freed_blocks()

    def frame(self, arguments: Sequence[Any], first: int) -> bytes:
        """The part of a frame from parameter `first` on. The caller keeps the arrays alive."""
        if len(arguments) > len(self._packers):
            raise TypeError("A kernel was given too many arguments.")
        return b"".join(map(operator.call, self._packers[first:], arguments))

    def run(self, frame: bytes) -> Any:
        if len(frame) != self._size:
            raise TypeError("A kernel was given the wrong number of arguments.")
        answer = self._answer()
        if self._entry(frame, answer):
            raise IndexError("A kernel was given arrays whose sizes do not fit.")
        results = self._results.unpack_from(answer)
        return results[0] if len(results) == 1 else results or None


class _Callee:
    def __init__(self, function: Callable[..., Any], forceinline: bool) -> None:
        self.function = function
        self._forceinline = forceinline

    @functools.cached_property
    def digest(self) -> bytes:
        return _digest(self.function)

    @property
    def _numba_type_(self) -> Any:
        """What Numba asks of an object that a function refers to."""
        from fasttext_app.native.compiler import dispatcher_of

        return dispatcher_of(self.function, self._forceinline)._numba_type_


def _digest(function: Callable[..., Any]) -> bytes:
    return source_hash(repr([*_dependencies(function.__code__, function.__globals__)]).encode())


def _dependencies(code: CodeType, names: dict[str, Any]) -> Iterator[Any]:
    """A function's code, with that of the functions and constants that it uses, in any file."""
    yield source_hash(code.co_code), code.co_names
    for value in (*code.co_consts, *map(names.get, code.co_names)):
        if isinstance(value, CodeType):
            yield from _dependencies(value, names)
        elif isinstance(value, _Callee):
            yield value.digest
        elif is_group(value):
            yield cast(Any, value)._fields
        elif isinstance(value, np.ndarray):
            yield source_hash(value.tobytes())
        elif isinstance(value, np.generic | int | float | str | bytes | tuple):
            yield value


def _keep_freed_blocks() -> None:
    """Raise glibc's mmap threshold, so that a batch's arrays are reused without page faults.

    glibc keeps blocks up to the size of the largest that has been freed, to a limit of 32 MB.
    """
    np.empty(2**25 - 2**16, np.uint8)
