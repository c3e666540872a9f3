"""torch is the outside answer for schemas, and for the helpers in OpPlugin's entries of its ops."""

import itertools

import pytest
import torch
from support.importing import FULL, define, inferred_shapes

import unified_ops as uo


def test_torch_reads_the_same_names_and_defaults():
    theirs, ours = torch._C.parse_schema(FULL), uo.parse_schema(FULL)
    for a, b in zip(ours.arguments, theirs.arguments, strict=True):
        default = list(a.default) if isinstance(a.default, tuple) else a.default
        assert (a.name, a.keyword_only, default) == (b.name, b.kwarg_only, b.default_value)


def x(*shape, dtype=torch.float32):
    return torch.zeros(shape, dtype=dtype)


def indexed(*shape):
    return x(*shape), x(*shape, dtype=torch.int64)


def as_specs(value):
    if isinstance(value, torch.Tensor):
        return uo.TensorSpec(value.shape, str(value.dtype).removeprefix("torch."))
    return [as_specs(each) for each in value] if isinstance(value, list | tuple) else value


def both(name, sizes, dtype="at::kFloat"):
    """torch's op, and ours under torch's schema."""
    base, _, overload = name.partition(".")
    theirs = getattr(getattr(torch.ops.aten, base), overload or "default")
    return theirs, define(str(theirs._schema).removeprefix("aten::"), sizes, dtype)


def pads(mode, spatial):
    shape, padding = (2, 3, 7, 8, 9)[: spatial + 2], [1, 2, 0, 3, -1, 4][: 2 * spatial]
    return (
        [f"{mode}_pad{spatial}d_npu_out_size(self, padding)"],
        [(x(*shape), padding), (x(*shape[1:]), padding)],
        [(x(*shape[2:]), padding), (x(1, *shape), padding)],
    )


FOLD = [1, 1], [0, 0], [1, 1]
# For each op: the sizes of its results, calls that torch takes, and calls that it refuses.
CASES = {
    **{
        f"{mode}_pad{spatial}d": pads(mode, spatial)
        for mode in ("reflection", "replication")
        for spatial in (1, 2, 3)
    },
    "_adaptive_avg_pool3d": (
        ["adaptive_avg_pool3d_npu_output_size(self, output_size)"],
        [(x(2, 3, 7, 8, 9), [4, 5, 6]), (x(3, 7, 8, 9), [1, 2, 4])],
        [(x(7, 8, 9), [1, 2, 3])],
    ),
    "adaptive_max_pool2d": (
        ["max_pool2d_out_size(self, output_size)"] * 2,
        [(x(2, 3, 7, 8), [4, 5]), (x(3, 7, 8), [5, 4])],
        [(x(7, 8), [4, 5])],
    ),
    "max_unpool3d": (
        ["max_pool3d_output_size(self, output_size)"],
        [(*indexed(*batch, 3, 2, 2, 2), [4, 5, 6], [2] * 3, [0] * 3) for batch in ([], [7])],
        [(*indexed(2, 2, 2), [4, 5, 6], [2] * 3, [0] * 3)],
    ),
    "addr": (
        ["addr_npu_output_size(self, vec1, vec2)"],
        [(x(3), x(2), x(3)), (x(), x(4), x(1)), (x(2, 1), x(2), x(5))],
        [(x(4), x(2), x(3)), (x(1), x(2, 1), x(3))],
    ),
    "cdist": (
        ["op_infer::cdist_npu_output_size(x1, x2)"],
        [(x(2, 3), x(4, 3)), (x(5, 1, 2, 3), x(6, 4, 3))],
        [(x(3), x(4, 3)), (x(2, 3), x(4, 5)), (x(5, 2, 3), x(6, 4, 3))],
    ),
    "col2im": (
        ["im2col_backward_npu_output_size(self, output_size, kernel_size)"],
        [(x(*batch, 12, 9), [4, 5], [2, 3], *FOLD) for batch in ([], [7])],
        [(x(13, 9), [4, 5], [2, 3], *FOLD), (x(12, 9), [4, 5], [0, 3], *FOLD)],
    ),
    "glu": (
        ["glu_npu_output_size(self, dim)"],
        [(x(4, 6),), (x(4, 6), 0), (x(3, 8, 5), -2)],
        [(x(4, 5),), (x(4, 6), 2), (x(),)],
    ),
    "isclose": (
        ["isclose_output_size(self, other, rtol, atol, equal_nan)"],
        [(x(2, 1), x(3)), (x(1), x(3), 0.0, 0.0, True)],
        [(x(2), x(3)), (x(2), x(2), -1.0), (x(2), x(2), 0.0, -1.0)],
    ),
    "repeat": (
        ["repeat_npu_output_size(self, repeats)"],
        [(x(2, 3), [4, 5]), (x(2, 3), [7, 1, 0]), (x(), [])],
        [(x(2, 3), [4]), (x(2), [-1])],
    ),
    "stack": (
        ["stack_output_size(tensors, dim)"],
        [([x(2, 3)] * 4, dim) for dim in range(-3, 3)] + [([x()],)],
        [([x(2, 3)], 3), ([x(2), x(3)],), ([],)],
    ),
    "triangular_solve": (
        [f"std::get<{index}>(triangular_solve_output_size(self, A))" for index in (0, 1)],
        [(x(3, 2), torch.eye(3)), (x(5, 1, 3, 2), torch.eye(3).repeat(4, 1, 1))],
        [(x(3, 2), x(3, 4)), (x(4, 2), x(3, 3)), (x(3), x(3, 3))],
    ),
}


@pytest.mark.filterwarnings("ignore:torch.triangular_solve is deprecated")
@pytest.mark.parametrize("name", CASES)
def test_a_size_helper_gives_torchs_shapes_and_refusals(name):
    sizes, good, bad = CASES[name]
    theirs, ours = both(name, sizes)
    for call in good:
        results = theirs(*call)
        results = results if isinstance(results, tuple) else [results]
        assert inferred_shapes(ours, *as_specs(call)) == [tuple(y.shape) for y in results]
    for call in bad:
        with pytest.raises((RuntimeError, IndexError)):
            theirs(*call)
        with pytest.raises((ValueError, IndexError), match=f"^ns::{name}: "):
            inferred_shapes(ours, *as_specs(call))


REAL = [torch.uint8, torch.int8, torch.int64, torch.float16, torch.bfloat16, torch.float64]
ALL = [x(2, dtype=each) for each in (*REAL, torch.float32, torch.complex64, torch.complex128)]
BOUNDS = [None, *(x(*shape, dtype=each) for each in REAL for shape in ([], [2]))]
DTYPE_CASES = {
    "abs": ("abs_out_dtype(self)", [(each,) for each in ALL]),
    "angle": ("angle_out_dtype(self)", [(each,) for each in (*ALL, x(2, dtype=torch.bool))]),
    "polar": ("polar_out_dtype(abs, angle)", [(each, each) for each in ALL[5:7]]),
    "clamp": (
        "clamp_scalar_out_dtype(self, min, max)",
        [(each, *bounds) for each in ALL[:6] for bounds in [(1, None), (None, 0.5), (0, 1.5)]],
    ),
    "clamp.Tensor": (
        "clamp_out_dtype(self, min, max)",
        [(a, *b) for a in ALL[:6] for b in list(itertools.product(BOUNDS, BOUNDS))[1:]],
    ),
}


@pytest.mark.parametrize("name", DTYPE_CASES)
def test_a_dtype_helper_gives_torchs_dtypes(name):
    dtype, calls = DTYPE_CASES[name]
    theirs, ours = both(name, ["{2}"], dtype)
    for call in calls:
        assert ours.infer(as_specs(call)) == (as_specs(theirs(*call)),), as_specs(call)
