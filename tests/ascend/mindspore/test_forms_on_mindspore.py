"""The forms of definition, formats and views, on MindSpore's own Ascend backend."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import mint
from numpy.testing import assert_array_equal
from support.mindspore_on_npu import *  # noqa: F403
from support.mindspore_on_npu import MODES, NZ, on_device, ours

import unified_ops as uo


def counted(*shape, dtype="float16"):
    return (np.arange(np.prod(shape)) % 61).reshape(shape).astype(dtype)


def given(launch, name):
    tensor = launch.arguments[name]
    return tensor.format, tensor.storage_shape


@MODES
@pytest.mark.parametrize(
    ("dtype", "tiles"), [("float16", (2, 3, 2, 16, 16)), ("int8", (2, 2, 2, 16, 32))]
)
def test_a_tensor_goes_to_tiles_and_back(harness, launched, mode, dtype, tiles):
    def there(x):
        return ours.on_npu.retile(x, True)

    def back(x):
        return ours.on_npu.from_tiles(x, False)

    def both(x):
        return back(there(x))

    x = counted(2, 17, 40, dtype=dtype)
    tiled = mode(there)(on_device(harness, x))
    for plain in (mode(back)(tiled), mode(both)(on_device(harness, x))):
        assert_array_equal(plain.asnumpy(), x)
    first, second, third, fourth = (each for each in launched() if "Retile" in each.name)
    for launch, name in ((first, "out"), (second, "x"), (third, "out"), (fourth, "x")):
        assert given(launch, name) == (NZ, tiles)
    assert_array_equal(harness.array(tiled), x)


def test_tiles_go_transposed_but_not_in_part(harness, launched):
    x = counted(17, 40)
    tiled = ours.on_npu.retile(on_device(harness, x), True)
    assert_array_equal(ours.on_npu.retile(tiled.swapaxes(0, 1), False).asnumpy(), x.T)
    seen = launched()[-1].arguments["x"]
    assert (seen.format, seen.strides) == (NZ, (1, 40))
    assert_array_equal(ours.on_npu.from_plain(tiled.swapaxes(0, 1), False).asnumpy(), x.T)
    for part in (tiled.narrow(0, 1, 8), tiled.view(40, 17)):
        with pytest.raises(ValueError, match=r"on_npu::retile: .*part or a reshape"):
            ours.on_npu.retile(part, False)


def test_tiles_that_a_kernel_does_not_take_are_converted_or_refused(harness):
    def magnitude(x):
        return ours.abs(x)

    x = counted(17, 40)
    tiled = ours.on_npu.retile(on_device(harness, -x), True)
    assert_array_equal(magnitude(tiled).asnumpy(), x)
    with pytest.raises(NotImplementedError, match="add_: 'x' is in FRACTAL_NZ"):
        ours.add_(tiled, on_device(harness, x))
    with pytest.raises(RuntimeError, match="abs: 'x' has a private format"):
        ms.jit(magnitude)(tiled).asnumpy()


@MODES
def test_tiles_are_written_where_they_lie(harness, launched, mode):
    def double(x):
        ours.on_npu.double_(x)
        return 0

    tiled = ours.on_npu.retile(on_device(harness, counted(17, 40)), True)
    mode(double)(tiled)
    assert_array_equal(harness.array(tiled), 2 * counted(17, 40))
    made, written = launched()[:2]
    assert written.arguments["x"].address == made.arguments["out"].address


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
