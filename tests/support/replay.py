"""A harness whose kernels run in native/replay.cpp, however that was compiled."""

import copy
import functools
import struct

import numpy as np

from unified_ops.adapters.common import call_values
from unified_ops.adapters.numpy.harness import NumpyHarness
from unified_ops.adapters.numpy.tensors import TENSORS
from unified_ops.core import lowering
from unified_ops.core.autodiff import gradient
from unified_ops.core.dtypes import DType
from unified_ops.core.plugins import registry
from unified_ops.core.shapes.spec import bounded_axes
from unified_ops.kernels.runtime import choice

NONE, TENSOR, INT, FLOAT, BOOLEAN, STRING, DTYPE, INT_LIST = range(8)


def words(*numbers):
    return struct.pack(f"{len(numbers)}q", *numbers)


def sized(data):
    return words(len(data)) + data


class ReplayHarness(NumpyHarness):
    def __init__(self, process):
        self.process, self.called = process, set()
        self.xp = copy.copy(NumpyHarness.xp)
        self.xp.ops = self

    def __getattr__(self, name):
        """As `xp.ops`."""
        return functools.partial(self._as_function, registry.get(name))

    def _as_function(self, op, *args, **kwargs):
        values = list(op.normalize(op.bind(args, kwargs)))
        for index in op.generators:
            values[index] = values[index]._handed_on(self.xp)
        return call_values.packed(self.call(lowering.plain(op), values))

    def call(self, op, values, *, graph=False):
        values = op.map_tensors(values, np.asarray)
        given = TENSORS.specs(op, values)
        if choice.why_declined(op, op.kernels["cpu"][0], given, "cpu"):
            return super().call(op, values)
        self.called.add(op.name)
        inferred = op.infer(given)
        if not lowering.is_bounded(inferred):
            return self._replay(op, values, inferred)
        axes = sum(1 << axis for axis in bounded_axes(inferred[0]))
        padded = lowering.padded(op)
        y, shape = self._replay(padded, values, padded.from_base(inferred), axes)
        return [y.ravel()[: shape.prod()].reshape(shape)]

    def _replay(self, op, values, inferred, bounded=0):
        specs = call_values.results_among(op, inferred)
        results = [
            None if each is None else np.zeros(each.shape, TENSORS.native_dtypes[each.dtype])
            for each in specs
        ]
        # A kernel may have another name than its op, and may leave out the last arguments.
        kernel = op.kernels["cpu"][0]
        given = TENSORS.specs(op, values)
        request = choice.screened(op, kernel, given, inferred, "cpu")
        hidden = kernel.prepare(request).hidden
        passed = [value for index, value in enumerate(values) if index not in hidden]
        owners, mutated = [], sum(1 << index for index in op.mutated)
        message = words(len(passed), len(results), mutated, op.elementwise, bounded)
        message += sized(kernel.symbol.encode())
        message += b"".join(self._encode(each, owners) for each in [*passed, *results])
        self.process.stdin.write(message)
        self.process.stdin.flush()
        assert self.process.stdout.read(1) == b"\0", f"{op.name} failed, or the process died"
        for memory in owners:
            memory[:] = np.frombuffer(self.process.stdout.read(memory.size), np.uint8)
        return call_values.with_mutated(op, values, results)

    def gradients(self, op, values, wrt, cotangents, *, graph=False):
        outputs = self.call(op, op.map_tensors(values, np.copy))
        wanted = [values[index] if index in wrt else None for index in op.tensor_arguments]
        found = gradient.run_backward(op, self.xp, values, outputs, cotangents, wanted)
        return [np.asarray(found[op.tensor_arguments.index(index)]) for index in wrt]

    def _encode(self, value, owners):
        match value:
            case None:
                return words(NONE, 0)
            case bool() | int():
                return words(BOOLEAN if isinstance(value, bool) else INT, value)
            case float():
                return words(FLOAT) + struct.pack("d", value)
            case DType():
                return words(DTYPE, value.code)
            case str():
                return words(STRING, len(value)) + sized(value.encode().ljust(64, b"\0"))
            case tuple():
                return words(INT_LIST, len(value)) + sized(words(*value))
        owner = value if value.base is None else value.base
        owners.append(owner.ravel("K").view(np.uint8))
        offset = value.ctypes.data - owner.ctypes.data if value.size else 0
        strides = [] if value.flags.c_contiguous else [s // value.itemsize for s in value.strides]
        parts = words(*value.shape), words(*strides), owners[-1].tobytes()
        return words(TENSOR, self.dtype(value).code, value.ndim, offset) + b"".join(
            map(sized, parts)
        )
