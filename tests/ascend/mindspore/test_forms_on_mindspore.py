"""The forms of definition, formats and views, on MindSpore's own Ascend backend."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import mint
from numpy.testing import assert_array_equal
from support.mindspore_on_npu import *  # noqa: F403
from support.mindspore_on_npu import MODES, NZ, counted, on_device, ours

import unified_ops as uo


@MODES
def test_tiles_pass_between_mindspore_and_our_ops(harness, launched, mode):
    def back(x):
        return ours.on_npu.from_tiles(x, False)

    def there(x):
        return ours.on_npu.retile(x, True)

    x = counted(32, 48)
    assert_array_equal(
        mode(back)(ms.ops.auto_generate.format_cast(on_device(harness, x), NZ)).asnumpy(), x
    )
    assert_array_equal(there(on_device(harness, x)).asnumpy(), x)


def test_a_graph_refuses_to_cast_the_tiles_that_it_does_not_know_of(harness):
    def there_and_back(x):
        return ms.ops.auto_generate.format_cast(ours.on_npu.retile(x, True), 2)

    with pytest.raises(RuntimeError, match=r"on_npu::retile: .*format_cast cannot take"):
        ms.jit(there_and_back)(on_device(harness, counted(16, 16)))


def test_a_view_is_written_where_it_lies_or_else_copied(harness, launched):
    x = on_device(harness, np.ones((2, 3), "float32"))
    ours.on_npu.double_(mint.select(x, 1, 1))
    assert [(each.name, each.arguments["x"].strides) for each in launched()] == [
        ("aclnnMindDouble", (3,))
    ]
    ours.add_(mint.select(x, 1, 2), on_device(harness, np.float32([10, 20])))
    assert x.tolist() == [[1, 2, 11], [1, 2, 21]]


def test_a_host_tensor_stays_on_the_host(harness):
    lengths = ms.Tensor([1, 2])
    y = ours.on_npu.keep(on_device(harness, np.ones((2, 3), "float32")), lengths)
    assert (y.asnumpy().sum(), lengths.device) == (3, "CPU")


@MODES
def test_a_kernel_in_python_runs(harness, mode):
    def cubed(x):
        return ours.on_npu.cube(x + 1) * 2

    assert mode(cubed)(on_device(harness, np.float32([1, -3]))).tolist() == [16, 16]


kernel = uo.Python(lambda x: ours.abs(x * x * x), framework="mindspore")
uo.register(uo.op("on_npu::cube(Tensor x) -> Tensor", ascend=kernel)(lambda x: x))


def test_a_constant_of_a_graph_may_be_in_float8(harness, launched):
    constant = ms.Tensor(np.zeros((2, 2), "float32"), ms.float8_e4m3fn)

    @ms.jit
    def copied():
        return ours.on_npu.from_plain(constant, False)

    assert copied().dtype == ms.float8_e4m3fn
    assert launched()[-1].arguments["x"].dtype == "float8_e4m3fn"
