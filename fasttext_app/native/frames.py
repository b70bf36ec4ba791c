"""The kinds of a kernel's parameters, and how arguments are packed for it.

Machine code takes its arguments as one *frame* of bytes: 8 for each number, and 16 for each array.
"""

import functools
import operator
import struct
from collections.abc import Callable
from types import GenericAlias
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, get_args, get_origin, get_type_hints

import numpy as np
import pyarrow as pa

NUMBER_FORMATS = {int: "q", float: "d", bool: "?"}  # As `struct` names them.
_CELLS = {int: struct.Struct("=q"), float: struct.Struct("=d"), bool: struct.Struct("=?7x")}
_POINTER_AND_LENGTH = struct.Struct("=Qq")

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Scalar = TypeVar("Scalar", bound=np.generic)
    In = NDArray[Scalar]
    Out = NDArray[Scalar]
else:  # These are far quicker to subscript than an `Annotated` array.

    class In:
        __class_getitem__ = classmethod(GenericAlias)

    class Out:
        __class_getitem__ = classmethod(GenericAlias)


class Array(NamedTuple):
    """The kind of a parameter that is an array."""

    dtype: np.dtype
    written: bool

    def pack(self, array: np.ndarray) -> bytes:
        flags = array.flags
        usable = flags.c_contiguous and (flags.writeable or not self.written)
        if not usable or array.ndim != 1 or array.dtype != self.dtype:
            raise TypeError(f"A kernel was given {array.dtype}{array.shape} for {self}:\n{flags}")
        address = pa.py_buffer(array).address  # Much quicker than `array.ctypes.data`.
        return _POINTER_AND_LENGTH.pack(address, len(array))


class Group:
    """The kind of a parameter that is a `NamedTuple`. A frame has its members in order."""

    def __init__(self, named: Any) -> None:
        self.named = named
        self.kinds = [kind_of(hint) for hint in get_type_hints(named).values()]
        self._packers = packers_of(self.kinds)

    def pack(self, group: Any) -> bytes:
        if type(group) is not self.named:
            raise TypeError(f"A kernel was given a {type(group).__name__} for {self}.")
        return b"".join(map(operator.call, self._packers, group))

    def __repr__(self) -> str:
        return f"{self.named.__name__}({dict(zip(self.named._fields, self.kinds, strict=True))})"


@functools.cache
def kind_of(hint: Any) -> Any:
    if hint in _CELLS:
        return hint
    if is_group(hint):
        return Group(hint)
    (scalar,) = get_args(hint)
    return Array(np.dtype(scalar), written={In: False, Out: True}[get_origin(hint)])


def is_group(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, tuple) and hasattr(value, "_fields")


def packers_of(kinds: list[Any]) -> list[Callable[[Any], bytes]]:
    return [_CELLS.get(kind, kind).pack for kind in kinds]


def frame_size(kind: Any) -> int:
    if isinstance(kind, Group):
        return sum(map(frame_size, kind.kinds))
    return 8 if kind in _CELLS else _POINTER_AND_LENGTH.size
