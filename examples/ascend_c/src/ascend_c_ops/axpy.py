"""The op's definition. Its kernel has host code in axpy.cpp, and device code in axpy.asc."""

from pathlib import Path

import unified_ops as uo

from .building import AscendCBuilder

HERE = Path(__file__).parent


@uo.op(
    "ascend_c::axpy(Tensor x, Tensor y, float alpha=1.0) -> Tensor",
    ascend=uo.Cpp(
        AscendCBuilder("axpy", HERE / "axpy.cpp", HERE / "axpy.asc"),
        when=lambda device: device.soc.startswith(AscendCBuilder.SOCS),
    ),
)
def axpy(x, y):
    """alpha * x + y.

    The reference gives the gradient, and the values on devices other than Ascend.
    """
    uo.check(x.dtype.is_floating, f"'x' must be floating-point, got {x.dtype}", error=TypeError)
    uo.check(y.dtype == x.dtype, f"'y' must be {x.dtype}, got {y.dtype}", error=TypeError)
    uo.check(y.shape == x.shape, f"'y' must have the shape {x.shape}, got {y.shape}")
    return x


@axpy.reference
def _(xp, x, y, alpha):
    return x * alpha + y


@axpy.samples
def _(s):
    rows, width = s.sizes(rows=3, width=1000)
    yield s.call(s.tensor(rows, width), s.tensor(rows, width), alpha=-0.5)
    yield s.call(s.tensor(3), s.tensor(4)).fails("y")
