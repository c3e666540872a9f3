"""One small op of each form of definition, in the namespace `forms`. `register()` adds them."""

import functools
import os
from pathlib import Path

import unified_ops as uo
from unified_ops import TensorSpec


def kernel(symbol=None):
    return uo.Cpp(Path(__file__).with_suffix(".cpp"), symbol=symbol)


@uo.op("forms::log(Tensor x, str path, int tag) -> ()", cpu=kernel(), effect=True)
def log():
    """Appends a line of the tag and the first element to a file."""


@uo.op("forms::logged(Tensor x, str path, int tag) -> Tensor", cpu=kernel(), effect=True)
def logged(x):
    """The same, and gives a copy of `x`."""
    return x


@logged.backward
def _(xp, grad_out):
    return grad_out


@uo.op("forms::jitter(Tensor x, *, Generator? generator=None) -> Tensor", cpu=kernel())
def jitter(x):
    """x * u + v, for two draws. Its gradient comes from the reference."""
    return x


@jitter.reference
def _(xp, x, generator):
    return x * xp.random_uniform(generator, x.shape) + xp.random_uniform(generator, x.shape)


@uo.op("forms::twice_dropped(Tensor x, Generator? generator=None) -> (Tensor a, Tensor b)")
def twice_dropped(x):
    """Hands its generator on, twice."""
    return x, x


@twice_dropped.reference
def _(xp, x, generator):
    return xp.ops.dropout(x, 0.5, generator)[0], xp.ops.dropout(x, 0.5, generator)[0]


@uo.op("forms::positives(Tensor x) -> (Tensor values, Tensor places)", cpu=kernel())
def positives(x):
    """The positive elements of a matrix, and their rows and columns. It has no backward."""
    uo.check(x.ndim == 2, f"'x' is {x}, but must be a matrix")
    return (
        TensorSpec((uo.at_most(x.numel),), x.dtype),
        TensorSpec((2, uo.at_most(x.numel)), "int64"),
    )


@positives.reference
def _(xp, x):
    rows, columns = xp.nonzero(x > 0)
    flat = xp.reshape(x, (x.size,))
    return xp.take(flat, rows * x.shape[1] + columns, axis=0), xp.stack([rows, columns])


@uo.op(
    "forms::summary(Tensor x) -> "
    "(Tensor doubled, int rank, int positive, float total, bool any_negative)",
    cpu=kernel(),
)
def summary(x):
    """Inference knows `rank`. The other numbers come from the kernel."""
    return x, x.ndim, None, None, None


@summary.reference
def _(xp, x):
    return 2 * x, x.ndim, xp.sum(x > 0), xp.sum(x), xp.any(x < 0)


@summary.backward
def _(xp, grad_doubled):
    return 2 * grad_doubled


@uo.op(
    "forms::ramp(SymInt size, float step=1.0, *, ScalarType? dtype=None, Layout? layout=None, "
    "Device? device=None, MemoryFormat memory_format=contiguous_format) -> Tensor",
    cpu=kernel(),
)
def ramp(size, dtype):
    """A factory: 0, step, 2 * step..."""
    return TensorSpec((size,), dtype or "float32")


@ramp.reference
def _(xp, size, step):
    return xp.arange(size, dtype=xp.float32) * step


@uo.op("forms::keep_first(Tensor x, SymInt[] lengths, float scale=1.0) -> Tensor", cpu=kernel())
def keep_first(x):
    """scale * x in the first `lengths[row]` columns. Inference names neither number."""
    return x


@keep_first.reference
def _(xp, x, lengths, scale):
    kept = xp.arange(x.shape[1]) < xp.expand_dims(xp.asarray(lengths), axis=1)
    return xp.where(kept, x * scale, 0.0)


@keep_first.backward
def _(xp, grad_out, lengths, scale):
    return xp.ops.keep_first(grad_out, lengths, scale)


@uo.op("forms::plus_count(Tensor x, Tensor lengths) -> Tensor", host=("lengths",))
def plus_count(x):
    """x + sum(lengths), where `lengths` stays on the host."""
    return x


@plus_count.reference
def _(xp, x, lengths):
    return x + xp.astype(xp.sum(lengths), x.dtype)


@uo.op(
    "forms::step_(Tensor(a!)[] params, Tensor(b!)[] first, Tensor(c!)[] second, Tensor[] grads, "
    "float lr) -> ()",
    cpu=kernel(),
    nondifferentiable=("params", "first", "second"),
)
def step_():
    """first += g; second += g * g; params -= lr * first."""


@step_.reference
def _(xp, params, first, second, grads, lr):
    first = [m + g for m, g in zip(first, grads, strict=True)]
    second = [v + g * g for v, g in zip(second, grads, strict=True)]
    return [p - lr * m for p, m in zip(params, first, strict=True)], first, second


@uo.op(
    "forms::with_total(Tensor x, bool total_gradient=False) -> (Tensor y, Tensor total)",
    nondifferentiable=lambda total_gradient: () if total_gradient else ("total",),
)
def with_total(x):
    """3 * x and the sum of x, whose gradient is optional."""
    return x, TensorSpec((), x.dtype)


@with_total.reference
def _(xp, x):
    return 3 * x, xp.sum(x)


@uo.op("forms::grown(Tensor x, float scale=2.0, float shift=0.0) -> Tensor", cpu=kernel())
def grown(x):
    """scale * x + shift. Its kernel does not know `shift`."""
    return x


@grown.reference
def _(xp, x, scale, shift):
    return scale * x + shift


@uo.op("forms::cast(Tensor x, int dst_type=6) -> Tensor")
def cast(x, dst_type):
    """Its int stands for a dtype."""
    return TensorSpec(x.shape, dst_type)


@cast.reference
def _(xp, x):
    return x


def _tripled_in(framework):
    def tripled(x):
        PYTHON_CALLS.append((framework, x.dtype))
        return x * 3

    return uo.Python(tripled, framework=framework)


# The framework and the dtype of each call of a Python kernel.
PYTHON_CALLS = []


@uo.op(
    "forms::tripled(Tensor x) -> Tensor",
    cpu=[_tripled_in(each) for each in ("torch", "mindspore", "paddle", "numpy")],
)
def tripled(x):
    """3 * x, by a kernel in Python."""
    return x


@tripled.backward
def _(xp, grad_out):
    return xp.ops.tripled(grad_out)


@jitter.samples(dtypes=["float32", "float64"])
@twice_dropped.samples(dtypes=["float32"])
@positives.samples(dtypes=["float32", "float64"])
@summary.samples(dtypes=["float32", "float64"])
def _(s):
    yield s.call(s.tensor(*s.sizes(rows=3, width=5)))


@ramp.samples(dtypes=["float32", "float64"])
def _(s):
    yield s.call(*s.sizes(size=5), 0.5, dtype=s.dtype)
    yield s.call(2, layout="sparse_coo").fails("layout")


@with_total.samples(dtypes=["float32"])
def _(s):
    yield s.call(s.tensor(4), True)
    yield s.call(s.tensor(4))


@log.samples(dtypes=["float32"])
def _(s):
    yield s.call(s.tensor(2), os.devnull, 0)


@plus_count.samples(dtypes=["float32"])
def _(s):
    yield s.call(s.tensor(2, 3), s.array([1, 2], "int64"))


# Those that the conformance kit is run on.
CONFORMING = [jitter, twice_dropped, positives, summary, ramp, with_total, log, plus_count]


@functools.cache
def register():
    uo.register([each for each in globals().values() if isinstance(each, uo.Op)])
