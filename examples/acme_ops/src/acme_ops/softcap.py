"""An operator from a vendor's custom OPP package, with no C++."""

import unified_ops as uo


@uo.op(
    "acme::softcap(Tensor x, float limit=30.0) -> Tensor",
    ascend=uo.Aclnn("aclnnAcmeSoftcap", dtypes=["float32", "float16", "bfloat16"], empty="skip"),
    elementwise=True,
)
def softcap(x, limit):
    """Squash `x` into (-limit, limit): limit * tanh(x / limit).

    The reference gives the gradient, and the values on devices other than Ascend.
    """
    uo.check(x.dtype.is_floating, f"'x' must be floating-point, got {x.dtype}", error=TypeError)
    uo.check(limit > 0, f"'limit' must be positive, got {limit}")
    return x


@softcap.reference
def _(xp, x, limit):
    return xp.tanh(x / limit) * limit


@softcap.samples
def _(s):
    rows, width = s.sizes(rows=3, width=8)
    yield s.call(s.tensor(rows, width), limit=0.5)
    yield s.call(s.tensor(3), limit=-1.0).fails("limit")
