"""The RMS norm of a sum. It returns the norm, its statistic and the sum."""

from pathlib import Path

import unified_ops as uo
from unified_ops.typing import TensorSpec

from ._checks import has_dtype, has_shape
from .rms_norm import statistic


def _infer(x1: TensorSpec, x2: TensorSpec, gamma: TensorSpec) -> tuple[TensorSpec, ...]:
    """The entry's sizes alone would leave a wrong `x2` or `gamma` for CANN to find."""
    rstd = statistic(gamma, x1=x1)
    has_dtype([x1.dtype], x2=x2, gamma=gamma)
    has_shape(x1.shape, x2=x2)
    return uo.TensorSpec(x1.shape, x1.dtype), rstd, uo.TensorSpec(x1.shape, x1.dtype)


OPS = uo.load_yaml(
    Path(__file__).with_name("functions.yaml"),
    namespace="npu_ops",
    only=["npu_add_rms_norm"],
    inference={"npu_add_rms_norm": _infer},
)
