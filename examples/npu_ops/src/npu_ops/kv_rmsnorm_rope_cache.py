"""The key of latent attention: normalise one part, rotate the other, and store both."""

import unified_ops as uo
from unified_ops.typing import Operand, Parameters, TensorSpec

from ._checks import HALVES, covers, covers_format, has_dtype, has_rank, has_shape, not_covered
from ._dtypes import FLOAT8
from .interleave_rope import check_tables

_ORDER = (
    "kv gamma cos sin index k_cache ckv_cache k_rope_scale c_kv_scale k_rope_offset c_kv_offset "
    "epsilon cache_mode is_output_kv out2 out3"
)


def _parameters(**given: Operand) -> Parameters:
    return tuple(given[name] for name in _ORDER.split())


# torch_npu writes the two caches and returns them too, but its schema does not say so.
@uo.op(
    "npu_ops::npu_kv_rmsnorm_rope_cache(Tensor kv, Tensor gamma, Tensor cos, Tensor sin, "
    "Tensor index, Tensor(a!) k_cache, Tensor(b!) ckv_cache, *, Tensor? k_rope_scale=None, "
    "Tensor? c_kv_scale=None, Tensor? k_rope_offset=None, Tensor? c_kv_offset=None, "
    "Tensor? v=None, float epsilon=1e-5, str cache_mode='Norm', bool is_output_kv=False) "
    "-> (Tensor(a!), Tensor(b!), Tensor, Tensor)",
    ascend=uo.Aclnn("aclnnKvRmsNormRopeCache", _parameters),
)
def npu_kv_rmsnorm_rope_cache(
    kv: TensorSpec,
    gamma: TensorSpec,
    cos: TensorSpec,
    sin: TensorSpec,
    index: TensorSpec,
    k_cache: TensorSpec,
    ckv_cache: TensorSpec,
    k_rope_scale: TensorSpec | None,
    c_kv_scale: TensorSpec | None,
    v: TensorSpec | None,
    cache_mode: str,
) -> tuple[TensorSpec, ...]:
    """Store the norm of the start of each row in `ckv_cache`, and the rotated rest in `k_cache`.

    The last two results hold the same rows if `is_output_kv` is set, and else nothing of use.
    """
    not_covered(v=v)
    covers(["Norm", "PA", "PA_BNSD", "PA_NZ"], cache_mode=cache_mode)
    covers_format([], k_cache=k_cache, ckv_cache=ckv_cache)
    has_dtype(HALVES, kv=kv)
    has_dtype([kv.dtype], gamma=gamma)
    has_dtype(["int64"], index=index)
    has_dtype(["float32"], k_rope_scale=k_rope_scale, c_kv_scale=c_kv_scale)
    has_dtype([kv.dtype] if k_rope_scale is None else ["int8", *FLOAT8], k_cache=k_cache)
    has_dtype([kv.dtype] if c_kv_scale is None else ["int8", *FLOAT8], ckv_cache=ckv_cache)
    has_rank([1], gamma=gamma)
    has_rank([4], kv=kv, k_cache=k_cache, ckv_cache=ckv_cache)
    batch, heads, tokens, width = kv.shape
    latent = gamma.shape[0]
    uo.check(latent < width, f"'gamma' is {gamma}, which leaves nothing of 'kv', {kv}, to rotate")
    check_tables(kv, width - latent, cos, sin)
    has_shape((batch, tokens) if cache_mode == "Norm" else (batch * tokens,), index=index)
    has_shape((*k_cache.shape[:3], width - latent), k_cache=k_cache)
    has_shape((*k_cache.shape[:3], latent), ckv_cache=ckv_cache)
    rotated = uo.TensorSpec((batch, heads, tokens, width - latent), kv.dtype)
    return k_cache, ckv_cache, rotated, uo.TensorSpec((batch, heads, tokens, latent), kv.dtype)


OPS = [npu_kv_rmsnorm_rope_cache]
