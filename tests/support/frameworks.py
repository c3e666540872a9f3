"""One way to drive any framework, for tests that hold in all of them."""

import importlib

import numpy as np

from unified_ops.core import dtypes
from unified_ops.core.plugins import extensions
from unified_ops.core.plugins.registry import definition_of


class Framework:
    def __init__(self, name, device="cpu"):
        self.name = name
        self.ops = importlib.import_module(f"unified_ops.{name}")
        self.harness = extensions.load_adapter(name).harness(device)
        self.array = self.harness.array

    def tensor(self, values, dtype="float32"):
        held = "float32" if dtype in ("float16", "bfloat16") else dtype
        return self.harness.tensor(np.array(values, held), dtypes.dtype(dtype))

    def sharing(self, array):
        """A tensor over the array's own memory."""
        package = importlib.import_module(self.name)
        if self.name == "numpy":
            return array
        if self.name == "paddle":
            return package.from_dlpack(array)
        return (
            package.from_numpy(array) if self.name == "torch" else package.Tensor.from_numpy(array)
        )

    def permuted(self, tensor, order):
        order = tuple(map(int, order))
        if len(order) < 2:
            return tensor
        return (
            tensor.transpose(order) if self.name in ("numpy", "paddle") else tensor.permute(order)
        )

    def call(self, name, *args, graph=False, **kwargs):
        """The op's outputs, as a list."""
        op = definition_of(name)
        return self.harness.call(op, op.bind(args, kwargs), graph=graph)

    def gradients(self, name, args, wrt, cotangents, graph=False):
        op = definition_of(name)
        found = self.harness.gradients(op, op.bind(args, {}), wrt, cotangents, graph=graph)
        return [self.array(each) for each in found]


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype("float32")
