"""Ops of every form that a plugin may take, in the namespace `demo`."""

import unified_ops as uo


def kernel(symbol):
    return uo.Cpp("ops.cpp", symbol=symbol)


@uo.op("demo::cube(Tensor x) -> Tensor", elementwise=True)
def cube(x):
    """A reference and nothing else."""
    return x


@uo.op("demo::cube_kernel(Tensor x) -> Tensor", cpu=kernel("power3"))
def cube_kernel(x):
    """A kernel whose gradient comes from the reference, and that names no independent dimension."""
    return x


@cube.reference
@cube_kernel.reference
def _(xp, x):
    return x * x * x


@uo.op("demo::cube_opaque(Tensor x) -> Tensor", cpu=kernel("power3"))
def cube_opaque(x):
    """A kernel and nothing else."""
    return x


@uo.op(
    "demo::everything(Tensor[] xs, Tensor? bias, float[] gains, int[2] offsets=0, Scalar shift=0, "
    '*, str mode="keep", bool total=False) -> (Tensor[] ys, Tensor? sum)',
    cpu=kernel("everything"),
)
def everything(xs, bias, gains, total):
    uo.check(bias is None or bias.shape == (1,), "'bias' must have one element")
    uo.check(len(gains) == len(xs), f"'gains' is {gains}, but there are {len(xs)} tensors")
    return list(xs), uo.TensorSpec((), xs[0].dtype) if total else None


@everything.reference
def _(xp, xs, bias, gains, offsets, shift, mode, total):
    ys, whole = [], 0
    for k in range(len(xs)):
        y = (xs[k] * gains[k] + offsets[k] + shift) * (-1 if mode == "negate" else 1)
        ys.append(y if bias is None else y + bias[0])
        whole = whole + xp.sum(ys[k])
    return ys, whole if total else None


@everything.samples(dtypes=["float32", "float64"])
def _(s):
    xs = [s.tensor(2, 3), s.tensor(4)]
    yield s.call(xs, s.tensor(1), [2.0, -1.5], [1, 2], 0.5, mode="negate", total=True)
    yield s.call(xs, None, [2.0, -1.5], shift=3)
    yield s.call(xs, None, [2.0]).fails("gains")


@uo.op("demo::accumulate(Tensor(a!) total, Tensor x) -> ()")
def accumulate():
    """Mutates, returns nothing, and has no kernel."""


@accumulate.reference
def _(xp, total, x):
    return total + x * x


@uo.op("demo::square_(Tensor(a!) x) -> Tensor(a!)", elementwise=True)
def square_(x):
    """Its backward needs the value that it overwrites."""
    return x


@square_.reference
def _(xp, x):
    return x * x


@square_.backward
def _(xp, grad_out, x):
    return grad_out * x * 2


@uo.op("demo::swap(Tensor(a!) x, Tensor(b!) y) -> ()")
def swap():
    """Writes two tensors."""


@swap.reference
def _(xp, x, y):
    return y * 1, x * 1


@uo.op("demo::halve_(Tensor(a!) x) -> (Tensor old, Tensor(a!) new, Tensor negated)")
def halve_(x):
    """Returns what it writes between two other results."""
    return x, x, x


@halve_.reference
def _(xp, x):
    return x * 1, x / 2, -x


@uo.op("demo::cast(Tensor x, ScalarType dtype=float64) -> Tensor")
def cast(x, dtype):
    return uo.TensorSpec(x.shape, dtype)


@cast.reference
def _(xp, x, dtype):
    return xp.astype(x, dtype)


@uo.op("demo::shift.Scalar(Tensor self, Scalar by) -> Tensor")
def shift_by_scalar(self):
    return self


@uo.op("demo::shift.Tensor(Tensor self, Tensor by) -> Tensor")
def shift_by_tensor(self):
    return self


@shift_by_scalar.reference
@shift_by_tensor.reference
def _(xp, self, by):
    return self + by


@uo.op("demo::weigh(Tensor x, Tensor weight) -> Tensor")
def weigh(x):
    """Its backward has no gradient for `weight`."""
    return x


@weigh.reference
def _(xp, x, weight):
    return x * weight


@weigh.backward
def _(xp, grad_out, weight):
    return grad_out * weight, None


@uo.op("demo::throwing(Tensor x) -> Tensor", cpu=kernel("throwing"))
def throwing(x):
    return x


@uo.op("demo::threads(Tensor x) -> Tensor", cpu=kernel("threads"))
def threads():
    return uo.TensorSpec((1,), "float32")


@uo.op("demo::handshake(Tensor x, int address) -> Tensor", cpu=kernel("handshake"))
def handshake():
    return uo.TensorSpec((1,), "float32")


uo.register([each for each in list(globals().values()) if isinstance(each, uo.Op)])
CONFORMING = [cube, cube_kernel, cube_opaque, everything, accumulate, cast]
CONFORMING += [shift_by_scalar, shift_by_tensor, square_, swap]
