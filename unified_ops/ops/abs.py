"""The absolute value."""

import unified_ops as uo
from unified_ops.ops._arithmetic import SIGNED_DTYPES, check_signed


@uo.op("abs(Tensor x) -> Tensor", cpu=uo.Prebuilt("abs"), elementwise=True)
def abs(x):
    """The absolute value of each element. The gradient at 0 is 0."""
    check_signed(x=x)
    return x


@abs.reference
def _(xp, x):
    return xp.abs(x)


@abs.backward
def _(xp, grad_out, x):
    return grad_out * xp.sign(x)


@abs.samples(dtypes=SIGNED_DTYPES)
def _(s):
    rows, width = s.sizes(rows=3, width=8)
    yield s.call(s.tensor(rows, width))
    yield s.call(s.array([-2, 0, 3])).without_gradient()
    yield s.call(s.array([True], dtype="bool")).fails("x")
