"""Load a checkpoint's weights in a chosen precision, as functions that multiply by them."""

from pathlib import Path

import ml_dtypes  # noqa: F401  # Gives NumPy the bfloat16 that most checkpoints are stored in.
import numpy as np
from safetensors.numpy import load_file

WIDTHS = ("float32", "bfloat16", "int8", "int4")
GROUP = 32  # The number of int4 values that share one scale.


class Weights:
    """Reads a folder in the layout of the transformers library, where a matrix is [N, K].

    Activations are bfloat16 if the weights are bfloat16, and float32 otherwise.
    """

    def __init__(self, framework, folder, width):
        if width not in WIDTHS:
            raise ValueError(f"the weights can be {', '.join(WIDTHS)}, but not {width!r}")
        self.framework, self.ops, self.width = framework, framework.ops, width
        self.dtype = "bfloat16" if width == "bfloat16" else "float32"
        self._stored = {}
        for path in sorted(Path(folder).glob("*.safetensors")):
            self._stored.update(load_file(path))
        if not self._stored:
            raise FileNotFoundError(f"{folder} has no .safetensors file")

    def __contains__(self, name):
        return f"{name}.weight" in self._stored

    def take(self, *names):
        """These weights, concatenated along the first dimension. Each can be taken only once."""
        parts = [self._stored.pop(f"{name}.weight") for name in names]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def check_all_taken(self):
        """Raise if a weight is unused, because the engine would be skipping part of the model."""
        if left := [name for name in self._stored if not name.endswith("inv_freq")]:
            raise ValueError(
                f"the checkpoint has the weight {left[0]}, which this example cannot use"
            )

    def tensor(self, array):
        """`array` as a tensor with the dtype of the activations."""
        tensor = self.framework.tensor(np.ascontiguousarray(array, np.float32))
        return tensor if self.dtype == "float32" else self.framework.cast(tensor, self.dtype)

    def linear(self, array, width=None):
        """The function x @ array.T."""
        ops, weight, width = self.ops, self.tensor(array), width or self.width
        if not width.startswith("int"):
            return lambda x: ops.matmul(x, weight, None, True)
        bits, group = (8, 0) if width == "int8" else (4, GROUP)
        weight, scale = ops.quantize_weight(weight, bits, group, True)
        return lambda x: ops.weight_only_matmul(x, weight, scale, None, None, group, True)

    def experts(self, gate_up, down):
        """A function that applies each expert's gated MLP to its rows. The arrays are [E, N, K].

        Quantised experts use int8 weights and int8 activations, even if the model's width is int4.
        """
        ops = self.ops
        if not self.width.startswith("int"):
            gate_up, down = self.tensor(gate_up), self.tensor(down)

            def in_floats(x, offsets):
                x = ops.swiglu(ops.grouped_matmul(x, gate_up, offsets, True))
                return ops.grouped_matmul(x, down, offsets, True)

            return in_floats
        first, second = self._quantized_groups(gate_up), self._quantized_groups(down)
        return lambda x, offsets: second(
            *ops.swiglu_quant(first(*ops.dynamic_quant(x), offsets)), offsets
        )

    def _quantized_groups(self, array):
        rows = self.tensor(array.reshape(-1, array.shape[-1]))
        weight, scale = self.ops.quantize_weight(rows, 8, 0, True)
        weight, scale = weight.reshape(array.shape), scale.reshape(array.shape[:2])
        return lambda x, x_scale, offsets: self.ops.quant_grouped_matmul(
            x, weight, offsets, x_scale, scale, self.dtype, True
        )
