"""A tuned kernel with a fused backward, from one source for the CPU and for CUDA."""

import unified_ops as uo


@uo.op(
    "acme::softplus(Tensor x, float beta=1.0) -> Tensor",
    cpu=uo.Cpp("softplus.cpp"),
    cuda=uo.Cpp("softplus.cpp"),
    elementwise=True,
)
def softplus(x, beta):
    """A smooth ReLU: log(1 + exp(beta * x)) / beta."""
    uo.check(x.dtype.is_floating, f"'x' must be floating-point, got {x.dtype}", error=TypeError)
    uo.check(beta > 0, f"'beta' must be positive, got {beta}")
    return x


@softplus.reference
def _(xp, x, beta):
    positive = x > 0
    small = xp.exp(xp.where(positive, -x, x) * beta)
    return xp.where(positive, x, xp.zeros_like(x)) + xp.log1p(small) / beta


@softplus.backward
def _(xp, grad_out, x, beta):
    return xp.ops.acme.softplus_backward(grad_out, x, beta)


@softplus.samples
def _(s):
    rows, width = s.sizes(rows=3, width=8)
    yield s.call(s.tensor(rows, width), beta=2.0)
    yield s.call(s.array([-200, 0, 200]))
    yield s.call(s.tensor(3), beta=0.0).fails("beta")


@uo.op(
    "acme::softplus_backward(Tensor grad_out, Tensor x, float beta) -> Tensor",
    cpu=uo.Cpp("softplus.cpp"),
    cuda=uo.Cpp("softplus.cpp"),
    elementwise=True,
    private=True,
)
def softplus_backward(grad_out, x):
    uo.check(grad_out == x, f"'grad_out' is {grad_out}, but 'x' is {x}")
    return x


@softplus_backward.reference
def _(xp, grad_out, x, beta):
    return grad_out * (1 + xp.tanh(x * (beta / 2))) / 2
