"""Compiling a kernel with Numba, to object files that run without it."""

import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any, get_origin

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from fasttext_app.errors import UserError
from fasttext_app.native import integer_instructions  # noqa: F401  # Numba must know every one.
from fasttext_app.native.frames import Group, In
from fasttext_app.native.objects import ENTRY

_NUMBERS = {int: numba.int64, float: numba.float64, bool: numba.boolean}
_OPTIONS = {
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},  # NaN and infinity must stay detectable.
    "_nrt": False,  # No allocation, and no reference counts.
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
_CELL = ir.IntType(64)


class _CalleeLibrary(JITCodeLibrary):
    """The code of a function that only kernels call.

    Numba would optimise it and make machine code of it. Each kernel does that with its own copy,
    once any constant arguments are in place.
    """

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()  # What the kernels link to.
        copies = self._shared_module.functions
        for function, copy in zip(self._final_module.functions, copies, strict=True):
            if not function.is_declaration:
                function.linkage = "available_externally"  # LLVM makes no code for these.
                if copy.linkage == llvm.Linkage.external:
                    copy.linkage = "linkonce_odr"


class _CalleeCompiler(Compiler):
    def __init__(self, typing: Any, target: Any, library: None, *others: Any) -> None:
        super().__init__(typing, target, _CalleeLibrary(target.codegen(), "callee"), *others)


@functools.cache
def dispatcher_of(function: Callable[..., Any], forceinline: bool) -> Any:
    """A function that kernels call. It is compiled once for each list of types."""
    options = {**_OPTIONS, "forceinline": forceinline, "pipeline_class": _CalleeCompiler}
    dispatcher = numba.njit(**options)(function)
    template_for = dispatcher.get_call_template
    parameters = enumerate(inspect.signature(function).parameters.values())
    read_only = {place for place, each in parameters if get_origin(each.annotation) is In}

    def with_plain_types(ordered: Sequence[Any], named: dict[str, Any]) -> Any:
        """To Numba, each constant has a type of its own, and so has a read-only array."""
        kinds = [*map(numba.types.unliteral, ordered)]
        for place, kind in enumerate(kinds):
            if isinstance(kind, numba.types.Array) and place in read_only:
                kinds[place] = kind.copy(readonly=True)
        return template_for(tuple(kinds), named)

    dispatcher.get_call_template = with_plain_types
    return dispatcher


def compile_kernel(
    function: Callable[..., Any], kinds: Sequence[Any], results: Sequence[type]
) -> list[bytes]:
    """The kernel's own object file, and one with the `ENTRY` that calls it."""
    if numba.config.DISABLE_JIT:
        raise UserError("NUMBA_DISABLE_JIT is set, but the kernels must be compiled. Unset it.")
    parameters = tuple(map(_parameter_type, kinds))
    numbers = [_NUMBERS[kind] for kind in results]
    result = numba.types.Tuple(numbers) if len(numbers) > 1 else (*numbers, numba.void)[0]
    compiled = numba.njit(result(*parameters), **_OPTIONS)(function).overloads[parameters]
    _, _, (object_file, _) = compiled.library.serialize_using_object_code()
    entry = _entry(compiled.target_context, compiled.fndesc)
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    return [object_file, machine.emit_object(llvm.parse_assembly(str(entry)))]


def _parameter_type(kind: Any) -> Any:
    if kind in _NUMBERS:
        return numba.float32 if kind is float else _NUMBERS[kind]
    if isinstance(kind, Group):
        return numba.types.BaseTuple.from_types([*map(_parameter_type, kind.kinds)], kind.named)
    return numba.types.Array(numba.from_dtype(kind.dtype), 1, "C", readonly=not kind.written)


def _entry(context: Any, kernel: Any) -> ir.Module:
    """Call the kernel on a frame's arguments, store its results, and say whether it failed."""
    module = context.create_module(ENTRY)
    shape = ir.FunctionType(ir.IntType(32), [_CELL.as_pointer()] * 2)
    entry = ir.Function(module, shape, ENTRY)
    builder = ir.IRBuilder(entry.append_basic_block())
    (frame, answer) = entry.args
    places = itertools.count()

    def cell(kind: Any) -> Any:
        address = builder.gep(frame, [_CELL(next(places))])
        address = builder.bitcast(address, context.get_data_type(kind).as_pointer())
        return context.unpack_value(builder, kind, address, align=1)

    def argument(kind: Any) -> Any:
        if kind == numba.float32:
            return builder.fptrunc(cell(numba.float64), ir.FloatType())
        if isinstance(kind, numba.types.BaseTuple):
            return context.make_tuple(builder, kind, [*map(argument, kind)])
        if not isinstance(kind, numba.types.Array):
            return cell(kind)
        array = context.make_array(kind)(context, builder)
        data = cell(numba.types.CPointer(kind.dtype))
        length = cell(numba.intp)
        size = _CELL(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
        context.populate_array(
            array, data=data, shape=[length], strides=[size], itemsize=size, meminfo=None
        )
        return array._getvalue()

    callee = context.declare_function(module, kernel)
    arguments = [*map(argument, kernel.argtypes)]
    status, result = context.call_conv.call_function(
        builder, callee, kernel.restype, kernel.argtypes, arguments
    )
    if kernel.restype != numba.void:
        place = builder.bitcast(answer, context.get_data_type(kernel.restype).as_pointer())
        context.pack_value(builder, kernel.restype, result, place)
    builder.ret(builder.zext(status.is_error, shape.return_type))
    return module
