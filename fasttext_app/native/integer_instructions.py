"""A vector of sixteen unsigned 32-bit integers for kernels, which reach it through `integers.py`.

Arithmetic wraps around. An operator's right side may be one number, which stands in every lane.
A comparison gives a *mask*: a number with a bit for each lane.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from fasttext_app.native import INTEGER_LANES as WIDTH
from fasttext_app.native.instructions import _target_has, address_of, broadcast, call

_I32 = ir.IntType(32)
_I64 = ir.IntType(64)
_MASK = ir.IntType(WIDTH)
_FLAGS, _BYTES, _CELLS = (ir.VectorType(ir.IntType(bits), WIDTH) for bits in (1, 8, 32))
_HALF = WIDTH // 2
_PAIRS = ir.VectorType(_I64, _HALF)
_EVERY_LANE = ir.Constant(_FLAGS, [1] * WIDTH)
# For each mask of half a vector, the numbers of its lanes, and then the others.
_LANE_ORDERS = bytearray(
    lane
    for mask in range(2**_HALF)
    for lane in sorted(range(_HALF), key=lambda lane: not mask >> lane & 1)
)


class _IntegersType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="fasttext_app.integers")


@register_model(_IntegersType)
class _IntegersModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Any) -> None:
        super().__init__(manager, vector_type, _CELLS)


_vector = _IntegersType()


def _operand(kind: Any) -> Any:
    return _vector if kind == _vector else types.int64


def _lanes(builder: Any, value: Any) -> Any:
    """A vector as it is, or a number in every lane."""
    return value if value.type == _CELLS else broadcast(builder, builder.trunc(value, _I32), _CELLS)


def _flags(builder: Any, mask: Any) -> Any:
    return builder.bitcast(builder.trunc(mask, _MASK), _FLAGS)


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """`value` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _lanes(builder, arguments[0])

    return _vector(types.int64), emit


@intrinsic
def lane_numbers(_: Any) -> Any:
    """0, 1, 2 and so on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.Constant(_CELLS, [*range(WIDTH)])

    return _vector(), emit


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """The 32-bit numbers that start at `array[at]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(address_of(context, builder, signature, arguments, _CELLS), align=1)

    return _vector(array, types.int64), emit


@intrinsic
def load_bytes(_: Any, array: Any, at: Any) -> Any:
    """The bytes that start at `array[at]`, one in each lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row = builder.load(address_of(context, builder, signature, arguments, _BYTES), align=1)
        return builder.zext(row, _CELLS)

    return _vector(array, types.int64), emit


def _pointers(context: Any, builder: Any, kind: Any, array: Any, places: Any) -> Any:
    start = context.make_array(kind)(context, builder, array).data
    pointers = builder.gep(start, [places], source_etype=start.type.pointee)
    pointers.type = ir.VectorType(start.type, WIDTH)  # llvmlite expects one pointer.
    return pointers


@intrinsic
def gather(_: Any, array: Any, places: Any) -> Any:
    """For each of the places, which are under 2**31, the 32 bits that start at `array[place]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = _pointers(context, builder, array, *arguments)
        rest = _I32(1), _EVERY_LANE, _CELLS(None)
        return call(builder, f"llvm.masked.gather.v{WIDTH}i32.v{WIDTH}p0", _CELLS, pointers, *rest)

    return _vector(array, _vector), emit


@intrinsic
def scatter(_: Any, array: Any, places: Any, vector: Any) -> Any:
    """Write each lane to `array[place]`. If lanes share a place, it gets the first of them."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        backwards = _CELLS([*reversed(range(WIDTH))])
        places, values = (builder.shuffle_vector(each, each, backwards) for each in arguments[1:])
        pointers = _pointers(context, builder, array, arguments[0], places)
        name = f"llvm.masked.scatter.v{WIDTH}i32.v{WIDTH}p0"
        call(builder, name, ir.VoidType(), values, pointers, _I32(1), _EVERY_LANE)

    return types.void(array, _vector, _vector), emit


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    """Write `vector` from `array[at]` on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(
            arguments[2], address_of(context, builder, signature, arguments, _CELLS), align=1
        )

    return types.void(array, types.int64, _vector), emit


@intrinsic
def store_pairs(_: Any, array: Any, at: Any, low: Any, high: Any) -> Any:
    """Write 64-bit numbers from `array[at]` on, given their low and their high halves."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        order = [lane + half for lane in range(WIDTH) for half in (0, WIDTH)]
        pairs = builder.shuffle_vector(*arguments[2:], ir.VectorType(_I32, 2 * WIDTH)(order))
        builder.store(
            pairs, address_of(context, builder, signature, arguments, pairs.type), align=1
        )

    return types.void(array, types.int64, _vector, _vector), emit


@intrinsic
def append(_: Any, array: Any, at: Any, vector: Any, mask: Any) -> Any:
    """Write the mask's lanes from `array[at]` on, and give where they stop.

    There must be room for a whole vector.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _, at, vector, mask = arguments
        if _target_has(context, "avx2") and not _target_has(context, "avx512f"):
            parts = _packed_halves(builder, vector, mask)
        else:
            name = f"llvm.experimental.vector.compress.v{WIDTH}i32"
            packed = call(
                builder, name, _CELLS, vector, _flags(builder, mask), _CELLS(ir.Undefined)
            )
            parts = [(packed, builder.and_(mask, _I64(2**WIDTH - 1)))]
        for packed, bits in parts:
            place = address_of(context, builder, signature, (arguments[0], at), packed.type)
            builder.store(packed, place, align=1)
            at = builder.add(at, builder.ctpop(bits))
        return at

    return types.int64(array, types.int64, _vector, types.int64), emit


def _packed_halves(builder: Any, vector: Any, mask: Any) -> list[tuple[Any, Any]]:
    """Each half of the vector with the mask's lanes first, and its half of the mask.

    With AVX2, LLVM would move a lane at a time. One permutation from a table is far quicker.
    """
    cells, order_bytes = (ir.VectorType(ir.IntType(bits), _HALF) for bits in (32, 8))
    table = builder.module.globals.get("lane_orders")
    if table is None:
        table = cgutils.global_constant(
            builder, "lane_orders", cgutils.make_bytearray(_LANE_ORDERS)
        )
    halves = []
    for first in (0, _HALF):
        half = builder.shuffle_vector(vector, vector, cells([*range(first, first + _HALF)]))
        bits = builder.and_(builder.lshr(mask, _I64(first)), _I64(2**_HALF - 1))
        row = builder.gep(builder.bitcast(table, order_bytes.as_pointer()), [bits])
        order = builder.zext(builder.load(row, align=1), cells)
        halves.append((call(builder, "llvm.x86.avx2.permd", cells, half, order), bits))
    return halves


@intrinsic
def count(_: Any, mask: Any) -> Any:
    """How many bits are set, as a number of the same type."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return mask(mask), emit


@intrinsic
def select(_: Any, mask: Any, yes: Any, no: Any) -> Any:
    """`yes` in the mask's lanes, and `no` in the others."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        choices = (_lanes(builder, choice) for choice in arguments[1:])
        return builder.select(_flags(builder, arguments[0]), *choices)

    return _vector(types.int64, _operand(yes), _operand(no)), emit


@intrinsic
def signed_byte(_: Any, vector: Any) -> Any:
    """Each lane's lowest byte, with its sign extended."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        shift = ir.Constant(_CELLS, [24] * WIDTH)
        return builder.ashr(builder.shl(arguments[0], shift), shift)

    return _vector(_vector), emit


def _binary(result: Any, operation: Callable[..., Any]) -> Any:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return operation(builder, arguments[0], _lanes(builder, arguments[1]))

        return result(_vector, _operand(right)), emit

    return apply


def _high_product(builder: Any, *factors: Any) -> Any:
    """The even lanes and the odd ones are multiplied apart, as the processor has it."""
    pairs = [builder.bitcast(factor, _PAIRS) for factor in factors]
    even = builder.mul(*(builder.and_(pair, _PAIRS([2**32 - 1] * _PAIRS.count)) for pair in pairs))
    odd = builder.mul(*(builder.lshr(pair, _PAIRS([32] * _PAIRS.count)) for pair in pairs))
    upper = _CELLS([lane + (WIDTH if lane % 2 else 1) for lane in range(WIDTH)])
    return builder.shuffle_vector(*(builder.bitcast(each, _CELLS) for each in (even, odd)), upper)


def _smaller(builder: Any, *pair: Any) -> Any:
    return builder.select(builder.icmp_unsigned("<", *pair), *pair)


def _comparison(symbol: str) -> Any:
    def compare(builder: Any, *pair: Any) -> Any:
        return builder.zext(builder.bitcast(builder.icmp_unsigned(symbol, *pair), _MASK), _I64)

    return _binary(types.int64, compare)


def _define(symbol: Callable[..., Any], apply: Any) -> None:
    @overload(symbol, jit_options={"forceinline": True})
    def pick(left, right):  # type: ignore[no-untyped-def]  # Numba compares the annotations.
        if left == _vector:
            return lambda left, right: apply(left, right)


high_product = _binary(_vector, _high_product)  # The upper halves of the 64-bit products.
smaller = _binary(_vector, _smaller)

for _name in ("add", "sub", "mul", "xor", "and_", "or_"):
    _define(getattr(operator, _name), _binary(_vector, getattr(ir.IRBuilder, _name)))
_define(operator.lshift, _binary(_vector, ir.IRBuilder.shl))
_define(operator.rshift, _binary(_vector, ir.IRBuilder.lshr))
for _name, _symbol in (("lt", "<"), ("gt", ">"), ("eq", "=="), ("ne", "!=")):
    _define(getattr(operator, _name), _comparison(_symbol))
