"""A vector of eight floats for kernels, and the few instructions that Numba does not offer.

LLVM lowers each operation to whatever the processor has. Where that would need a missing library
routine or abort, the instruction is chosen by the compilation target's features.
Kernels reach these through `simd.py`.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from fasttext_app.native import FLOAT_LANES as LANES

_LN2 = 0.6931471805599453
_I32 = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(_I32, LANES)
_HALVES = ir.VectorType(ir.HalfType(), LANES)
_SHORTS = ir.VectorType(ir.IntType(16), LANES)
_BYTES = ir.VectorType(ir.IntType(8), 4 * LANES)
_INTERLEAVINGS = (  # Of two vectors: by single lanes, by pairs and by halves.
    ([0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]),
    ([0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]),
    ([0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]),
)
_CONTRACT = ("contract",)  # Lets a multiplication and an addition become one instruction.


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="fasttext_app.vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Any) -> None:
        super().__init__(manager, vector_type, _FLOATS)


_vector = _VectorType()


def _target_has(context: Any, feature: str) -> bool:
    return f"+{feature}" in context.codegen().magic_tuple()[2].split(",")


def address_of(context: Any, builder: Any, signature: Any, arguments: Any, pointee: Any) -> Any:
    """Point at `arguments[0][arguments[1]]`, with no wrap-around for negative indices."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), pointee.as_pointer())


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    shape = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), arguments)


def _all(vector_type: Any, value: float) -> Any:
    return ir.Constant(vector_type, [value] * LANES)


def broadcast(builder: Any, value: Any, vector_type: Any) -> Any:
    first = builder.insert_element(vector_type(None), value, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, vector_type.count)(None))


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """`value` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return broadcast(builder, arguments[0], _FLOATS)

    return _vector(types.float32), emit


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """The 32-bit floats that start at `array[at]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(address_of(context, builder, signature, arguments, _FLOATS), align=1)

    return _vector(array, types.int64), emit


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    """Write `vector` from `array[at]` on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = address_of(context, builder, signature, arguments, _FLOATS)
        builder.store(arguments[2], address, align=1)

    return types.void(array, types.int64, _vector), emit


def _has_halves(context: Any) -> bool:
    return _target_has(context, "f16c") or _target_has(context, "neon")


def _narrow(context: Any, builder: Any, floats: Any) -> Any:
    """Eight floats of at most 65,504 as the bits of the nearest 16-bit floats."""
    if _has_halves(context):
        return builder.bitcast(builder.fptrunc(floats, _HALVES), _SHORTS)
    # Correct the exponent's bias, round, then move the sign, exponent and fraction into place.
    bits = builder.bitcast(builder.fmul(floats, _all(_FLOATS, 2.0**-112)), _INTEGERS)
    size = builder.lshr(builder.add(bits, _all(_INTEGERS, 0x1000)), _all(_INTEGERS, 13))
    sign = builder.and_(builder.lshr(bits, _all(_INTEGERS, 16)), _all(_INTEGERS, 0x8000))
    return builder.trunc(builder.or_(size, sign), _SHORTS)


def _widen(context: Any, builder: Any, halves: Any) -> Any:
    """Eight finite 16-bit floats, given as integers, as 32-bit floats."""
    if _has_halves(context):
        return builder.fpext(builder.bitcast(halves, _HALVES), _FLOATS)
    # Move the sign, exponent and fraction into place, then correct the exponent's bias.
    bits = builder.shl(builder.sext(halves, _INTEGERS), _all(_INTEGERS, 13))
    bits = builder.and_(bits, _all(_INTEGERS, 0x8FFFE000))
    return builder.fmul(builder.bitcast(bits, _FLOATS), _all(_FLOATS, 2.0**112))


@intrinsic
def load_halves(_: Any, array: Any, at: Any) -> Any:
    """The 16-bit floats that start at `array[at]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = address_of(context, builder, signature, arguments, _SHORTS)
        return _widen(context, builder, builder.load(address, align=1))

    return _vector(array, types.int64), emit


@intrinsic
def read_half(_: Any, array: Any, at: Any) -> Any:
    """The one 16-bit float at `array[at]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = address_of(context, builder, signature, arguments, ir.IntType(16))
        halves = builder.insert_element(_all(_SHORTS, 0), builder.load(address, align=1), _I32(0))
        return builder.extract_element(_widen(context, builder, halves), _I32(0))

    return types.float32(array, types.int64), emit


@intrinsic
def store_halves(_: Any, array: Any, at: Any, vector: Any) -> Any:
    """Write `vector` as 16-bit floats from `array[at]` on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = address_of(context, builder, signature, arguments, _SHORTS)
        builder.store(_narrow(context, builder, arguments[2]), address, align=1)

    return types.void(array, types.int64, _vector), emit


@intrinsic
def write_half(_: Any, array: Any, at: Any, value: Any) -> Any:
    """Write one 16-bit float at `array[at]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        floats = builder.insert_element(_all(_FLOATS, 0), arguments[2], _I32(0))
        half = builder.extract_element(_narrow(context, builder, floats), _I32(0))
        builder.store(half, address_of(context, builder, signature, arguments, half.type), align=1)

    return types.void(array, types.int64, types.float32), emit


@intrinsic
def write_float(_: Any, array: Any, at: Any, value: Any) -> Any:
    """Write one 32-bit float at `array[at]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = address_of(context, builder, signature, arguments, ir.FloatType())
        builder.store(arguments[2], address, align=1)

    return types.void(array, types.int64, types.float32), emit


def _reader(number: Any) -> Any:
    @intrinsic
    def read(_: Any, array: Any, at: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointee = context.get_value_type(number)
            return builder.load(
                address_of(context, builder, signature, arguments, pointee), align=1
            )

        return number(array, types.int64), emit

    return read


# One number from the bytes that start at `array[at]`, however they are aligned.
read_float = _reader(types.float32)
read_uint32 = _reader(types.uint32)
read_uint64 = _reader(types.uint64)


@intrinsic
def bytes_before(_: Any, array: Any, at: Any, first: Any, second: Any) -> Any:
    """How many of the 32 bytes from `array[at]` on come before a `first` or a `second`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row = builder.load(address_of(context, builder, signature, arguments, _BYTES), align=1)
        matches = (
            builder.icmp_unsigned("==", row, broadcast(builder, byte, _BYTES))
            for byte in arguments[2:]
        )
        count = builder.cttz(builder.bitcast(builder.or_(*matches), _I32), ir.IntType(1)(0))
        return builder.zext(count, ir.IntType(64))

    return types.int64(array, types.int64, types.uint8, types.uint8), emit


@intrinsic
def bytes_between(_: Any, array: Any, at: Any, low: Any, high: Any) -> Any:
    """A bit for each of the 64 bytes from `array[at]` on, set if it is from `low` to `high`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.VectorType(ir.IntType(8), 64)
        row = builder.load(address_of(context, builder, signature, arguments, kind), align=1)
        lows, highs = (broadcast(builder, byte, kind) for byte in arguments[2:])
        inside = builder.icmp_unsigned("<=", builder.sub(row, lows), builder.sub(highs, lows))
        return builder.bitcast(inside, ir.IntType(64))

    return types.int64(array, types.int64, types.uint8, types.uint8), emit


@intrinsic
def trailing_zeros(_: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set, or 64."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.int64), emit


@intrinsic
def high_product(_: Any, first: Any, second: Any) -> Any:
    """The upper 64 bits of the product of two unsigned numbers."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(factor, wide) for factor in arguments))
        return builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = arguments[0]
        for step in (4, 2, 1):
            partners = ir.Constant(_INTEGERS, [i ^ step for i in range(LANES)])
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, partners))
        return builder.extract_element(sums, _I32(0))

    return types.float32(_vector), emit


@intrinsic
def totals(_: Any, vectors: Any) -> Any:
    """In each lane, the sum of the lanes of one of eight vectors.

    Only the last shuffles cross the halves of a vector, and none is a horizontal addition. Those
    two kinds are slow.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = cgutils.unpack_tuple(builder, arguments[0])
        for low, high in _INTERLEAVINGS:
            masks = [ir.Constant(_INTEGERS, lanes) for lanes in (low, high)]
            sums = [
                builder.fadd(*(builder.shuffle_vector(*pair, mask) for mask in masks))
                for pair in zip(sums[::2], sums[1::2], strict=True)
            ]
        return sums[0]

    return _vector(types.UniTuple(_vector, LANES)), emit


@intrinsic
def larger(_: Any, first: Any, second: Any) -> Any:
    """The larger in each lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments), *arguments)

    return _vector(_vector, _vector), emit


@intrinsic
def lane(_: Any, vector: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    return types.float32(_vector, types.int64), emit


@intrinsic
def exp(_: Any, vector: Any) -> Any:
    """e to the power of each lane, within a few parts in a million. Powers are held to ±80."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        x = arguments[0]
        for comparison, limit in (("<", _all(_FLOATS, -80)), (">", _all(_FLOATS, 80))):
            x = builder.select(builder.fcmp_ordered(comparison, x, limit), limit, x)
        # e**x is 2**n * e**r. Truncation floors a positive number, and 127 is the exponent's bias.
        shifted = builder.fadd(builder.fmul(x, _all(_FLOATS, 1 / _LN2)), _all(_FLOATS, 127.5))
        is_number = builder.fcmp_ordered("==", x, x)  # A NaN has no integer, and passes through r.
        exponent = builder.fptosi(builder.select(is_number, shifted, _all(_FLOATS, 1)), _INTEGERS)
        n = builder.sitofp(builder.sub(exponent, _all(_INTEGERS, 127)), _FLOATS)
        r = builder.fsub(x, builder.fmul(n, _all(_FLOATS, _LN2)))
        series = _all(_FLOATS, 1 / 720)
        for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1, 1):
            series = builder.fmul(series, r, flags=_CONTRACT)
            series = builder.fadd(series, _all(_FLOATS, coefficient), flags=_CONTRACT)
        power = builder.bitcast(builder.shl(exponent, _all(_INTEGERS, 23)), _FLOATS)
        return builder.fmul(series, power)

    return _vector(_vector), emit


def _prefetcher(locality: int, writes: bool = False) -> Any:
    @intrinsic
    def fetch(_: Any, array: Any, at: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            address = address_of(context, builder, signature, arguments, ir.IntType(8))
            hints = _I32(int(writes)), _I32(locality), _I32(1)
            call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *hints)

        return types.void(array, types.int64), emit

    return fetch


# Start fetching the cache line of `array[at]`. Any address is safe.
prefetch = _prefetcher(3)
prefetch_far = _prefetcher(2)  # Into the L2 cache, which can wait for more lines at once.
prefetch_to_write = _prefetcher(3, writes=True)  # Other cores give up their copies of the line.


@intrinsic
def choose(_: Any, condition: Any, yes: Any, no: Any) -> Any:
    """One of two whole numbers, with no branch to mispredict."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        chosen = builder.select(*arguments)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.int64(types.boolean, types.int64, types.int64), emit


@intrinsic
def advance(_: Any, counter: Any, step: Any) -> Any:
    """Add to `counter[0]`, which threads may share, and give the value that it had."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        cell = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", cell, arguments[1], "monotonic")

    return types.int64(counter, types.int64), emit


@intrinsic
def has_crc32c(_: Any) -> Any:
    """Whether `crc32c_step` works on the processor being compiled for."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_constant(types.boolean, _target_has(context, "sse4.2"))

    return types.boolean(), emit


@intrinsic
def crc32c_step(_: Any, crc: Any, word: Any) -> Any:
    """Advance a CRC32C over eight bytes. Call it only where `has_crc32c()`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if not _target_has(context, "sse4.2"):
            return arguments[0]
        return call(builder, "llvm.x86.sse42.crc32.64.64", ir.IntType(64), *arguments)

    return types.int64(types.int64, types.uint64), emit


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=_CONTRACT)

        return _vector(_vector, _vector), emit

    @overload(symbol, jit_options={"forceinline": True})
    def pick(left, right):  # type: ignore[no-untyped-def]  # Numba compares the annotations.
        if left == right == _vector:
            return lambda left, right: apply(left, right)


_define(operator.add, "fadd")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
