"""Building an ONNX graph with NumPy's notation. Integers are int64, and other numbers float32."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import EncodeError
from onnx import TensorProto, helper

from fasttext_app.errors import UserError

MAX_BYTES = 2**31 - 1  # Protocol Buffers' limit for a message.
_OPSETS = {"": 18, "ai.onnx.ml": 2}
_IR_VERSION = 8  # The lowest that has those operators.
_END = 2**62
_INTEGERS = helper.make_tensor_type_proto(TensorProto.INT64, None)  # Of any shape.
_LOOP_INPUTS = [helper.make_tensor_type_proto(t, []) for t in (TensorProto.INT64, TensorProto.BOOL)]


def _operator(name: str) -> Callable[["Value", Any], "Value"]:
    return lambda value, other: value.op(name, other)


class Value:
    """A tensor of a graph. `&` and `^` are bitwise, and `/` rounds integers towards zero."""

    def __init__(self, graph: "Graph", name: str) -> None:
        self.graph = graph
        self.name = name

    __add__ = _operator("Add")
    __sub__ = _operator("Sub")
    __mul__ = _operator("Mul")
    __truediv__ = _operator("Div")
    __mod__ = _operator("Mod")
    __matmul__ = _operator("MatMul")
    __and__ = _operator("BitwiseAnd")
    __xor__ = _operator("BitwiseXor")
    __lt__ = _operator("Less")
    __gt__ = _operator("Greater")
    equals = _operator("Equal")

    def __getitem__(self, index: Any) -> "Value":
        """Index or slice along the first axis."""
        if not isinstance(index, slice):
            return self.op("Gather", index)
        bounds = index.start or 0, _END if index.stop is None else index.stop
        return self.op("Slice", *(each if isinstance(each, Value) else [each] for each in bounds))

    def op(self, name: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.op(name, self, *others, **attributes)

    def cast(self, dtype: Any) -> "Value":
        return self.op("Cast", to=_type_of(dtype))

    def reshape(self, *shape: int) -> "Value":
        return self.op("Reshape", shape)

    def column(self) -> "Value":
        return self.op("Unsqueeze", [1])

    def size(self) -> "Value":
        return self.op("Size")

    def max(self) -> "Value":
        return self.op("ReduceMax", keepdims=0)

    def sum(self) -> "Value":
        return self.op("ReduceSum", keepdims=0)

    def cumsum(self) -> "Value":
        return self.op("CumSum", 0)

    def nonzero(self) -> "Value":
        """The places at which a vector is true."""
        return self.op("NonZero").op("Squeeze", [0])

    def compress(self, mask: "Value") -> "Value":
        """The cells for which a vector is true, in the order of the rows."""
        return self.op("Compress", mask)

    def where(self, then: Any, otherwise: Any) -> "Value":
        return self.op("Where", then, otherwise)

    def mapped(self, keys: np.ndarray, values: np.ndarray) -> "Value":
        """Each integer's value in a hash table, or -1."""
        if not len(keys):
            return self * 0 - 1
        pairs = {"keys_int64s": keys.tolist(), "values_int64s": values.tolist()}
        return self.op("LabelEncoder", domain="ai.onnx.ml", default_int64=-1, **pairs)


Body = Callable[..., Sequence[Value]]


class Graph:
    """Builds an ONNX graph.

    Operators are added to the innermost loop or branch that is being built.
    """

    def __init__(self) -> None:
        opsets = [helper.make_opsetid(*each) for each in _OPSETS.items()]
        self.model = onnx.ModelProto(ir_version=_IR_VERSION, opset_import=opsets)
        self.model.producer_name = self.model.graph.name = "fasttext-app"
        self._scopes: list[tuple[onnx.GraphProto, dict[Any, Value]]] = [(self.model.graph, {})]
        self._numbers = count()
        self._weight_bytes = 0

    def input(self, name: str, dtype: Any, shape: Sequence[int | str]) -> Value:
        self.model.graph.input.append(helper.make_tensor_value_info(name, _type_of(dtype), shape))
        return Value(self, name)

    def optional_input(
        self, name: str, dtype: Any, shape: Sequence[int | str], default: Value
    ) -> Value:
        """An input that a caller may leave out."""
        kind = helper.make_tensor_type_proto(_type_of(dtype), shape)
        self.model.graph.input.add(name=name, type=helper.make_optional_type_proto(kind))
        given = Value(self, name)
        is_given = given.op("OptionalHasElement")
        return self.changed_if(is_given, lambda _: [given.op("OptionalGetElement")], default)[0]

    def output(self, name: str, value: Value, dtype: Any, shape: Sequence[int | str]) -> None:
        self.model.graph.node.append(helper.make_node("Identity", [value.name], [name]))
        self.model.graph.output.append(helper.make_tensor_value_info(name, _type_of(dtype), shape))

    def to_bytes(self) -> bytes:
        try:
            content = self.model.SerializeToString()
        except EncodeError as error:  # Some versions refuse, and others write what none can read.
            raise _too_large() from error
        if len(content) > MAX_BYTES:
            raise _too_large()
        return content

    def op(self, name: str, *inputs: Any, **attributes: Any) -> Value:
        return self.ops(name, 1, *inputs, **attributes)[0]

    def ops(self, name: str, outputs: int, *inputs: Any, **attributes: Any) -> list[Value]:
        """An operator with several outputs. An input that is `None` is left out."""
        names = ["" if each is None else self.constant(each).name for each in inputs]
        results = [self._new() for _ in range(outputs)]
        node = helper.make_node(name, names, [each.name for each in results], **attributes)
        self._scopes[-1][0].node.append(node)
        return results

    def constant(self, content: Any) -> Value:
        """Numbers that are small or few. Integers are written in as few bytes as each needs."""
        if isinstance(content, Value):
            return content
        array = np.asarray(content)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        proto, known = self._scopes[-1]
        if (key := (array.dtype, array.shape, array.tobytes())) not in known:
            known[key] = value = self._new()
            kind = _type_of(array.dtype)
            cells = array.ravel()
            proto.initializer.append(helper.make_tensor(value.name, kind, array.shape, cells))
        return known[key]

    def weights(self, array: np.ndarray) -> Value:
        """A large array. It belongs to the outermost graph, where a runtime holds it only once."""
        self._weight_bytes += array.nbytes
        if self._weight_bytes > MAX_BYTES:
            raise _too_large()
        value = self._new()
        tensor = self.model.graph.initializer.add(name=value.name, dims=array.shape)
        tensor.data_type = _type_of(array.dtype)
        tensor.raw_data = array.tobytes()
        return value

    def concat(self, *parts: Any, axis: int = 0) -> Value:
        return self.op("Concat", *parts, axis=axis)

    def range(self, stop: Value) -> Value:
        return self.op("Range", 0, stop, 1)

    def full(self, shape: Any, cell: Any) -> Value:
        return self.op("Expand", cell, shape)

    def changed_if(self, condition: Value, body: Body, *values: Value) -> list[Value]:
        """`body(*values)` if the condition holds, or else `values`."""
        then = self._subgraph(lambda: body(*values))
        otherwise = self._subgraph(lambda: values)
        return self.ops("If", len(values), condition, then_branch=then, else_branch=otherwise)

    def repeat(self, condition: Value, body: Body, *state: Any) -> list[Value]:
        """While the condition holds, `condition, *state = body(*state)`. The state is integers."""
        kinds = *_LOOP_INPUTS, *[_INTEGERS] * len(state)
        proto = self._subgraph(lambda _, __, *current: body(*current), *kinds)
        return self.ops("Loop", len(state), None, condition, *state, body=proto)

    def for_each(self, times: Value, body: Callable[[Value], Value]) -> Value:
        """The results of `body(0)`, `body(1)` and so on, stacked."""
        proto = self._subgraph(lambda number, going: [going, body(number)], *_LOOP_INPUTS)
        return self.op("Loop", times, True, body=proto)

    def scan(
        self, body: Body, state: Sequence[Any], rows: Sequence[Value], rank: int
    ) -> list[Value]:
        """For each row, `*state, *results = body(*state, *row)`. Return the results, stacked.

        What the body takes and gives are integers with `rank` axes. There must be a row.
        """
        kind = helper.make_tensor_type_proto(TensorProto.INT64, [None] * rank)
        proto = self._subgraph(body, *[kind] * (len(state) + len(rows)))
        for output in proto.output:
            output.type.CopyFrom(kind)
        outputs = len(proto.output)
        inputs = (*state, *rows)
        stacked = self.ops("Scan", outputs, *inputs, body=proto, num_scan_inputs=len(rows))
        return stacked[len(state) :]

    def _subgraph(self, body: Body, *kinds: onnx.TypeProto) -> onnx.GraphProto:
        proto = onnx.GraphProto(name="body")
        inputs = [self._new() for _ in kinds]
        for value, kind in zip(inputs, kinds, strict=True):
            proto.input.add(name=value.name, type=kind)
        self._scopes.append((proto, {}))
        results = body(*inputs)
        unused = {name for node in proto.node for name in node.output}
        for value in results:  # Each output needs an operator of its own in this graph.
            name = value.name if value.name in unused else value.op("Identity").name
            unused.discard(name)
            proto.output.add(name=name)
        self._scopes.pop()
        return proto

    def _new(self) -> Value:
        return Value(self, np.base_repr(next(self._numbers), 36))


def _too_large() -> UserError:
    return UserError(
        "The model cannot be an ONNX file: it is larger than the 2 GB that the format holds. "
        "Run `fasttext-app compress` first, and export the result."
    )


def _type_of(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
