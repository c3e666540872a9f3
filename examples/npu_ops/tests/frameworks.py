"""How each framework makes a tensor on the npu, and reads it back."""

import importlib

import numpy as np
from data import Data, DType

_HELD_AS = {"bfloat16": "float32", "float8_e4m3fn": "uint8"}


class Framework:
    name = ""

    def __init__(self):
        self.module = importlib.import_module(self.name)
        self.ops = importlib.import_module(f"unified_ops.{self.name}").npu_ops

    def value(self, value):
        if isinstance(value, list):
            return [self.value(each) for each in value]
        if isinstance(value, DType):
            return getattr(self.module, value.name)
        if not isinstance(value, Data):
            return value
        stored = np.swapaxes(value.values, *value.swapped) if value.swapped else value.values
        array = stored.astype(_HELD_AS.get(value.dtype, value.dtype), order="C")
        tensor = self.on_host(array, value.dtype)
        tensor = tensor if value.on_host else self.on_device(tensor)
        tensor = self.tiled(tensor) if value.tiled else tensor
        return self.swapped(tensor, *value.swapped) if value.swapped else tensor

    def arguments(self, arguments):
        return {name: self.value(value) for name, value in arguments.items()}

    def tiled(self, tensor):
        return self.ops.npu_format_cast(tensor, 29)

    def lengths(self, numbers):
        """As a graph takes them without compiling again."""
        return self.on_host(np.array(numbers), "int64")

    def untiled(self, tensor):
        return self.ops.npu_format_cast(tensor, 2)

    def swapped(self, tensor, first, second):
        return tensor.swapaxes(first, second)

    def outputs(self, returned, arguments, written):
        results = returned if isinstance(returned, list | tuple) else [returned]
        return [*(each for each in results if each is not None), *map(arguments.get, written)]


class Torch(Framework):
    name = "torch"

    def __init__(self):
        super().__init__()
        self.module.npu.config.allow_internal_format = True

    def on_host(self, array, dtype):
        tensor, native = self.module.from_numpy(array), getattr(self.module, dtype)
        return tensor.view(native) if "float8" in dtype else tensor.to(native)

    def on_device(self, tensor):
        return tensor.npu()

    def tiled(self, tensor):
        return self.module.ops.npu.npu_format_cast(tensor, 29)

    def untiled(self, tensor):
        return self.module.ops.npu.npu_format_cast(tensor, 2)

    def array(self, tensor):
        tensor = tensor.cpu()
        if "float8" in str(tensor.dtype):
            return tensor.view(self.module.uint8).numpy()
        return (tensor.float() if tensor.is_floating_point() else tensor).numpy()

    def compiled(self, function):
        self.module.compiler.reset()
        return self.module.compile(function, backend="aot_eager", fullgraph=True)

    def with_dynamic_shapes(self, function):
        self.module.compiler.reset()
        return self.module.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)

    def lengths(self, numbers):
        return numbers


class MindSpore(Framework):
    name = "mindspore"

    def on_host(self, array, dtype):
        native = getattr(self.module, dtype)
        if "float8" in dtype:
            return self.on_device(self.module.Tensor(array)).view(native)
        return self.module.Tensor(array, native)

    def on_device(self, tensor):
        return tensor.to("Ascend")

    def array(self, tensor):
        if 0 in tensor.shape:
            return np.zeros(tensor.shape)
        if "Float8" in str(tensor.dtype):
            return tensor.view(self.module.uint8).asnumpy()
        return (tensor.float() if tensor.is_floating_point() else tensor).asnumpy()

    def compiled(self, function):
        def from_dict(tensors):
            return function(**tensors)

        def call(**tensors):
            # It would take a list of tensors for a constant.
            if any(isinstance(each, list) for each in tensors.values()):
                return self.module.jit(from_dict)(self.module.mutable(tensors))
            return self.module.jit(function)(**tensors)

        return call

    def with_dynamic_shapes(self, function):
        return self.module.jit(function, dynamic=1)


class Paddle(Framework):
    name = "paddle"

    def __init__(self):
        super().__init__()
        self.module.set_device("npu")

    def on_host(self, array, dtype):
        tensor = self.module.to_tensor(array, place=self.module.CPUPlace())
        return tensor.view(dtype) if "float8" in dtype else tensor.astype(dtype)

    def on_device(self, tensor):
        return tensor.to("npu")

    def array(self, tensor):
        tensor = tensor.cpu()
        if "float8" in str(tensor.dtype):
            return tensor.view("uint8").numpy()
        return (tensor.astype("float32") if tensor.is_floating_point() else tensor).numpy()

    def compiled(self, function):
        # A whole graph of Paddle is not given tensors that come through `**`.
        def from_dict(tensors):
            return function(**tensors)

        graph = self.module.jit.to_static(from_dict, full_graph=True, backend=None)
        return lambda **tensors: graph(tensors)

    def with_dynamic_shapes(self, function):
        """The first dimension of each of the function's arguments is left open."""

        def call(*tensors):
            specs = [self.module.static.InputSpec([None, *x.shape[1:]], x.dtype) for x in tensors]
            if not graphs:
                graphs.append(
                    self.module.jit.to_static(function, specs, full_graph=True, backend=None)
                )
            return graphs[0](*tensors)

        graphs = []
        return call


FRAMEWORKS = {each.name: each for each in (Torch, MindSpore, Paddle)}
