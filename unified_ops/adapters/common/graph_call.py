"""The text that stands for a call in a MindSpore or Paddle graph. Saved graphs store it.

    1 rms_norm T320 T320 f3eb0c6f7a0b5ed8d -> 320 320

The words are: the format's version, the op, a value for each argument, an arrow, and the dtype of
each output. A dtype is its UoDType in hexadecimal. The values are:

    _          None             i<decimal>   an int       s<hex>     a string's UTF-8
    T<dtype>   the next input   f<hex>       a double's bits
    d<dtype>   a ScalarType     b0, b1       a bool       L<count>   a list of the next values

The node's outputs are the op's results, then the new value of each written tensor. The op is in its
plain form. Its name ends in `#padded` for the padded variant (see core/lowering). A tensor input
may replace a number argument. Arguments added to the schema after the graph was saved get their
defaults.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from typing import Any

from unified_ops.adapters.common.call_values import flatten, results_among, unflatten
from unified_ops.core import dtypes, lowering
from unified_ops.core.definition.definition import Definition
from unified_ops.core.dtypes import DType
from unified_ops.core.errors import OpValueError
from unified_ops.core.schema.binding import Values
from unified_ops.core.shapes.spec import TensorSpec

_VERSION = "1"


def encode(op: Definition, specs: Values, outputs: Values) -> str:
    """The text of a call, from the specs of its arguments and outputs."""
    codes = [f"{spec.dtype.code:x}" for spec in in_node_order(op, outputs)]
    return " ".join([_VERSION, op.key, *map(text_of, specs), "->", *codes])


def decode(text: str) -> tuple[Definition, list[Any]]:
    """Parse a call's text into the op and its values. Each tensor becomes a 0-d spec."""
    version, name, *words = text.split(" ")
    if version != _VERSION:
        raise OpValueError(f"the graph's call {text!r} comes from a newer version of unified_ops")
    op, supply = lowering.by_key(name), iter(words[: words.index("->")])
    given = [_value(word, supply) for word in supply]
    values = [*given, *(each.default for each in op.schema.arguments[len(given) :])]
    if len(given) > len(op.schema.arguments):
        raise OpValueError(f"the graph's call {text!r} cannot run: the op has other arguments now")
    tensors = {index for index, value in enumerate(values) if isinstance(value, TensorSpec)}
    op = lowering.with_runtime_numbers(op, tensors.difference(op.tensor_arguments))
    return op, list(op.normalize(values))


def in_node_order(op: Definition, outputs: Values) -> list[Any]:
    """The tensors of `outputs`, as the node gives them."""
    return flatten(outputs[index] for index in _node_order(op))


def from_node_order(op: Definition, forms: Values, tensors: Sequence[Any]) -> list[Any]:
    """The inverse of `in_node_order`. `forms` is any value for each output, such as its spec."""
    order = _node_order(op)
    found = dict(zip(order, unflatten([forms[index] for index in order], tensors), strict=True))
    return [found[index] for index in range(len(order))]


def _node_order(op: Definition) -> list[int]:
    written = {each.argument: index for index, each in enumerate(op.outputs)}
    return results_among(op, range(len(op.outputs))) + [written[index] for index in op.mutated]


def text_of(value: Any) -> str:
    """The words for one value."""
    match value:
        case None:
            return "_"
        case TensorSpec():
            return f"T{value.dtype.code:x}"
        case DType():
            return f"d{value.code:x}"
        case str():
            return f"s{value.encode().hex()}"
        case bool():
            return f"b{value:d}"
        case int():
            return f"i{value}"
        case float():
            return f"f{struct.pack('>d', value).hex()}"
    return " ".join([f"L{len(value)}", *map(text_of, value)])


def _value(word: str, words: Iterator[str]) -> Any:
    kind, rest = word[0], word[1:]
    match kind:
        case "T":
            return TensorSpec((), dtypes.from_code(int(rest, 16)))
        case "d":
            return dtypes.from_code(int(rest, 16))
        case "s":
            return bytes.fromhex(rest).decode()
        case "b":
            return rest == "1"
        case "i":
            return int(rest)
        case "f":
            return struct.unpack(">d", bytes.fromhex(rest))[0]
        case "L":
            return [_value(next(words), words) for _ in range(int(rest))]
    return None
