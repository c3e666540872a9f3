"""The kit finds each of these deliberate mistakes, and shows a small case of it."""

import pytest
from support import FRAMEWORKS

import unified_ops as uo
from unified_ops.testing import check_op


def doubling(name, infer=lambda x: x, **options):
    op = uo.op(f"wrong::{name}(Tensor x) -> Tensor", **options)(infer)
    op.reference(lambda xp, x: x * 2)

    @op.samples(dtypes=["float32"])
    def _(s):
        yield s.call(s.tensor(*s.sizes(rows=1, width=8)))
        yield s.call(s.tensor(4, 8))

    return op


@pytest.mark.parametrize(
    ("kernel", "finding"),
    [
        ("bad_tail", r"(?s)values: 'out'.*for wrong::bad_tail\(x=float32\[1, 1\]\) on \[\["),
        ("overrun", "out of bounds"),
        ("writes_its_input", "'x' is not marked as mutated"),
        ("ignores_strides", "transposed inputs: 'out'"),
        ("wrong_signature", "does not match the schema: it has 3 parameters, not 2"),
    ],
)
def test_a_wrong_kernel(kernel, finding):
    with pytest.raises(AssertionError, match=finding):
        check_op(doubling(kernel, cpu=uo.Cpp("wrong.cpp", symbol=kernel)), frameworks=["numpy"])


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_wrong_gradient(name):
    op = doubling(f"gradient_in_{name}")

    @op.backward
    def _(xp, grad_out):
        return grad_out * 2.1

    with pytest.raises(AssertionError, match=rf"\[{name}\] gradients: the gradient of 'x'"):
        check_op(op, frameworks=[name])


def test_a_wrong_shape():
    op = doubling("shape", lambda x: uo.TensorSpec(x.shape[::-1], x.dtype))
    with pytest.raises(AssertionError, match=r"the shape \(0, 8\).*inference gave float32\[8, 0\]"):
        check_op(op, frameworks=["numpy"])


def test_a_missing_check():
    op = doubling("unchecked")

    @op.samples
    def _(s):
        yield s.call(s.tensor(3))
        yield s.call(s.tensor(3, 3)).fails("x")

    with pytest.raises(AssertionError, match="'x' is wrong, but the call raised no error"):
        check_op(op, frameworks=["numpy"])
