"""Three of CANN's harder operators, with no C++. Importing this module registers them."""

import unified_ops as uo


@uo.op(
    "example::grouped_matmul(Tensor[] x, Tensor[] weight, Tensor[]? bias=None) -> Tensor[] y",
    ascend=uo.Aclnn(
        "aclnnGroupedMatmul",
        # No scales, offsets or group list. A splitItem of 0 gives a result for each group.
        lambda x, weight, bias, y: (x, weight, bias, None, None, None, None, None, 0, y),
    ),
)
def grouped_matmul(x, weight):
    """x[i] @ weight[i] + bias[i], for each group i."""
    uo.check(len(x) == len(weight), f"'x' has {len(x)} groups, but 'weight' has {len(weight)}")
    pairs = list(zip(x, weight, strict=True))
    for a, b in pairs:
        uo.check(a.shape[1:] == b.shape[:1], f"'x' has {a}, which does not fit the 'weight' {b}")
    return [uo.TensorSpec((a.shape[0], b.shape[1]), a.dtype) for a, b in pairs]


def _quant_parameters(x, weight, x_scale, weight_scale, out):
    offsets_and_bias = (None,) * 5  # yScale, x1Offset, x2Offset, yOffset and bias
    return x, weight, x_scale, weight_scale, *offsets_and_bias, False, False, 0, out


@uo.op(
    "example::quant_matmul(Tensor x, Tensor weight, Tensor x_scale, Tensor weight_scale, "
    "ScalarType dtype=float16) -> Tensor",
    ascend=uo.Aclnn(
        "aclnnQuantMatmulWeightNz",
        _quant_parameters,
        formats={"weight": "FRACTAL_NZ"},
        when=lambda weight: weight.format == 29,
    ),
)
def quant_matmul(x, weight, dtype):
    """int8 x @ weight, scaled by row and by column. `weight` is stored in FRACTAL_NZ tiles."""
    uo.check(x.dtype == weight.dtype == "int8", f"'x' is {x} and 'weight' {weight}, not int8")
    uo.check(x.shape[1:] == weight.shape[:1], f"'x' is {x}, which does not fit 'weight', {weight}")
    return uo.TensorSpec((x.shape[0], weight.shape[1]), dtype)


def _attention_parameters(q, key, value, lengths, out):
    heads, width, key_heads = q.shape[1], q.shape[3], key.shape[1]
    return q, [key], [value], None, None, lengths, heads, width**-0.5, "BNSD", key_heads, out


@uo.op(
    "example::incremental_attention(Tensor q, Tensor key, Tensor value, SymInt[] lengths) "
    "-> Tensor",
    ascend=uo.Aclnn("aclnnIncreFlashAttention", _attention_parameters),
)
def incremental_attention(q):
    """One new token for each sequence, over the first `lengths` entries of its cache.

    Inference does not name `lengths`, and the kernel only passes it on, so one plan serves all.
    """
    uo.check(q.ndim == 4 and q.shape[2] == 1, f"'q' is {q}, but must be [batch, heads, 1, width]")
    return q


uo.register([grouped_matmul, quant_matmul, incremental_attention])
