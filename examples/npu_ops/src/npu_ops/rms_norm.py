"""The RMS norm over the dimensions of `gamma`."""

import unified_ops as uo
from unified_ops.typing import TensorSpec

from ._checks import FLOATS, has_dtype, has_rank, has_shape


def statistic(gamma: TensorSpec, **data: TensorSpec) -> TensorSpec:
    """The reciprocal root mean square, for one tensor that `gamma` must fit."""
    (x,) = data.values()
    has_dtype(FLOATS, **data)
    has_rank(range(1, 9), **data)
    has_rank(range(1, x.ndim + 1), gamma=gamma)
    has_shape(x.shape[-gamma.ndim :], gamma=gamma)
    return uo.TensorSpec((*x.shape[: -gamma.ndim], *[1] * gamma.ndim), "float32")


@uo.op(
    "npu_ops::npu_rms_norm(Tensor input, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor)",
    ascend=uo.Aclnn("aclnnRmsNorm"),
)
def npu_rms_norm(input: TensorSpec, gamma: TensorSpec) -> tuple[TensorSpec, TensorSpec]:
    """input / sqrt(mean(input ** 2) + epsilon) * gamma, and the reciprocal of that root."""
    rstd = statistic(gamma, input=input)
    has_dtype(dict.fromkeys([input.dtype, "float32"]), gamma=gamma)
    return uo.TensorSpec(input.shape, input.dtype), rstd


OPS = [npu_rms_norm]
