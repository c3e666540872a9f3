"""The sign."""

import unified_ops as uo

from ._arithmetic import FLOAT_DTYPES, SIGNED_DTYPES, check_signed
from ._ascend import with_a_dimension
from ._types import Array, Namespace, Sampler, Samples, Spec


@uo.op(
    "sign(Tensor x) -> Tensor",
    cpu=uo.Prebuilt("sign"),
    ascend=uo.Aclnn(
        "aclnnSign",
        lambda x, out: (with_a_dimension(x), with_a_dimension(out)),
        dtypes=(*FLOAT_DTYPES, "int32", "int64"),
    ),
    elementwise=True,
)
def sign(x: Spec) -> Spec:
    """-1, 0 or 1 for each element, and 0 for NaN. The gradient is 0."""
    check_signed(x=x)
    return x


@sign.reference
def _(xp: Namespace, x: Array) -> Array:
    return xp.where(x != x, xp.zeros_like(x), xp.sign(x))


@sign.backward
def _(xp: Namespace, grad_out: Array) -> Array:
    return xp.zeros_like(grad_out)


@sign.samples(dtypes=SIGNED_DTYPES)
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)
    yield s.call(s.tensor(rows, width))
    yield s.call(s.array(-2))
    yield s.call(s.array([-2, 0, 3])).without_gradient()
    yield s.call(s.array([True], dtype="bool")).fails("x")
