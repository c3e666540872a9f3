"""Run an op's CPU kernel as an XLA custom call."""

import ctypes
import functools
import itertools
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import unified_ops as uo
from unified_ops.extend import Definition

# The kinds of UoValue, from unified_ops/abi.h.
NONE, TENSOR, INT, FLOAT, BOOLEAN, STRING, DTYPE, INT_LIST, FLOAT_LIST, LIST = range(10)

BUILDER = uo.OpBuilder(
    "the JAX bridge",
    Path(__file__).with_name("bridge.cpp"),
    cflags=["-isystem", jax.ffi.include_dir(), f"-DJAX_VERSION={jax.__version__}"],
    ldflags=["-ldl"],
)


@functools.cache
def _register() -> None:
    handler = ctypes.CDLL(str(BUILDER.build())).UnifiedOps
    jax.ffi.register_ffi_target("unified_ops", jax.ffi.pycapsule(handler), platform="cpu")


def run(op: Definition, values: Sequence[Any], specs: Sequence[Any], outputs: Any) -> Any:
    """One value for each output. If the kernel writes an input, XLA copies it when necessary."""
    _register()
    leaves = jax.tree.leaves
    inputs = leaves([values[index] for index in op.tensor_arguments])
    forms = jax.tree.map(lambda spec: jax.ShapeDtypeStruct(spec.shape, spec.dtype.name), outputs)
    count = itertools.count()
    places = op.map_tensors(values, lambda _: next(count))
    written = [
        place
        for each, form in zip(op.outputs, forms, strict=True)
        for place in (leaves(places[each.argument]) if each.argument is not None else leaves(form))
    ]
    aliases = {place: index for index, place in enumerate(written) if isinstance(place, int)}
    call = jax.ffi.ffi_call(
        "unified_ops", leaves(forms), vmap_method="sequential", input_output_aliases=aliases
    )
    pairs = zip(op.schema.arguments, specs, strict=True)
    words = [word for each, value in pairs for word in _words(each.type.base, value)]
    found = call(*inputs, op=op.name, words=np.array(words, np.int64))
    return jax.tree.unflatten(jax.tree.structure(forms), found)


def _words(base: str, value: Any) -> Iterator[int]:
    """Encode a value for bridge.cpp: its kind, and then its bits, or its length and its items."""
    if value is None:
        yield NONE
    elif isinstance(value, list | tuple):
        kind = {"int": INT_LIST, "SymInt": INT_LIST, "float": FLOAT_LIST}.get(base, LIST)
        yield from (kind, len(value))
        for item in value:
            yield from list(_words(base, item))[kind != LIST :]
    elif base in ("Tensor", "ScalarType"):
        yield from (TENSOR, value.dtype.code) if base == "Tensor" else (DTYPE, value.code)
    elif isinstance(value, str):
        data = value.encode()
        yield from (STRING, len(data))
        yield from np.frombuffer(data + bytes(8 - len(data) % 8), np.int64).tolist()
    elif isinstance(value, float):
        yield from (FLOAT, struct.unpack("q", struct.pack("d", value))[0])
    else:
        yield from (BOOLEAN if isinstance(value, bool) else INT, int(value))
