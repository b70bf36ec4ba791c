"""Frozen dataclasses that are quick to define.

`dataclass(frozen=True)` compiles six methods for each class, which took a tenth of a short run.
These classes share their methods instead. `fields`, `replace` and `asdict` work on them as usual.
Their constructors have no signature to inspect, so the types in `__all__` stay plain dataclasses.
"""

import functools
from collections.abc import Callable
from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from typing import Any, NamedTuple, TypeVar, dataclass_transform

Class = TypeVar("Class", bound=type)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: Class) -> Class:
    """Like `dataclass(frozen=True)`. A subclass that adds fields must use this too."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # `dataclass` is slow to write one.
    dataclass(cls, init=False, repr=False, eq=False)
    for name, method in _METHODS.items():
        if name not in vars(cls):
            setattr(cls, name, method)
    return cls


class _Layout(NamedTuple):
    defaults: dict[str, Any]  # For every field, in order. Some are `MISSING`.
    required: frozenset[str]
    factories: dict[str, Callable[[], Any]]
    compared: list[str]


@functools.cache
def _layout(cls: Any) -> _Layout:
    every = fields(cls)
    factories = {it.name: it.default_factory for it in every if it.default_factory is not MISSING}
    return _Layout(
        {it.name: it.default for it in every},
        frozenset(it.name for it in every if it.default is MISSING).difference(factories),
        factories,
        [it.name for it in every if it.compare],
    )


def _init(self: Any, /, *ordered: Any, **named: Any) -> None:
    defaults, required, factories, _ = _layout(self.__class__)
    given = dict(zip(defaults, ordered, strict=False), **named)
    values = defaults | given
    has_extra = len(given) != len(ordered) + len(named) or len(values) != len(defaults)
    if has_extra or not required <= given.keys():
        raise TypeError(
            f"{type(self).__name__} has the fields {list(defaults)}, but was given "
            f"{len(ordered)} values and the keywords {list(named)}."
        )
    for name, factory in factories.items():
        if name not in given:
            values[name] = factory()
    vars(self).update(values)
    if hasattr(self, "__post_init__"):
        self.__post_init__()


def _compared(self: Any) -> tuple[Any, ...]:
    return tuple([getattr(self, name) for name in _layout(self.__class__).compared])


def _equals(self: Any, other: Any) -> Any:
    return _compared(self) == _compared(other) if type(other) is type(self) else NotImplemented


def _hash(self: Any) -> int:
    return hash(_compared(self))


def _repr(self: Any) -> str:
    shown = (f"{it.name}={getattr(self, it.name)!r}" for it in fields(self) if it.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _refuse(self: Any, name: str, value: Any = None) -> None:
    raise FrozenInstanceError(f"cannot change the field {name!r}")


_METHODS = {
    "__init__": _init,
    "__eq__": _equals,
    "__hash__": _hash,
    "__repr__": _repr,
    "__setattr__": _refuse,
    "__delattr__": _refuse,
}
