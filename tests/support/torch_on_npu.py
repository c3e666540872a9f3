"""Tests of torch that hold on the stand-in npu and on torch_npu."""

import sys

import pytest
import torch

import unified_ops as uo
from support.torch_on_device import in_each_mode, in_mode

ours = uo.torch
FRACTAL_NZ = 29


def format_of(tensor):
    return int(sys.modules.get("torch_npu", torch.npu).get_npu_format(tensor))


def tiled(x):
    return uo.TensorSpec(x.shape, x.dtype, format=FRACTAL_NZ)


def _is_tiled(x):
    return uo.TensorSpec((x.format,), "float32")


uo.register(
    [
        uo.op("on_npu::tile(Tensor x) -> Tensor", ascend=uo.Aclnn("aclnnTorchTile"))(tiled),
        uo.op("on_npu::tile_in_python(Tensor x) -> Tensor", ascend=uo.Python(lambda x: x))(tiled),
        uo.op(
            "on_npu::by_format(Tensor x) -> Tensor",
            ascend=uo.Python(lambda x: torch.empty(FRACTAL_NZ, device=x.device)),
        )(_is_tiled),
        uo.op(
            "on_npu::double_into(Tensor(a!) out, Tensor x) -> ()",
            ascend=uo.Aclnn("aclnnTorchDouble", aliases={"out": "x"}, views=("out",)),
        )(lambda: None),
    ]
)
_simulator = uo.testing.simulate_ascend()


@_simulator.operator("aclnnTorchTile", "const aclTensor* x, aclTensor* out", formats={"out": 29})
def _(x, out):
    out[...] = x


@_simulator.operator(
    "aclnnTorchDouble", "aclTensor* out, const aclTensor* x", inplace=("out",), strided=("out",)
)
def _(out, x):
    out[...] = 2 * x


@in_each_mode
@pytest.mark.parametrize("name", ["tile", "tile_in_python"])
def test_a_result_gets_the_format_that_inference_asks_for(name, mode):
    x = torch.randn(20, 40).half()
    y = in_mode(getattr(ours.on_npu, name), mode)(x.npu())
    assert format_of(y) == FRACTAL_NZ
    assert torch.equal(y.cpu(), x)


def test_inference_sees_a_format_before_a_python_kernel():
    y = ours.on_npu.tile(torch.ones(16, 16).half().npu())
    assert ours.on_npu.by_format(y).shape == (FRACTAL_NZ,)


@in_each_mode
def test_a_strided_tensor_is_read_and_written_by_one_call(mode):
    def function(cache):
        keys = cache[:, 0]
        ours.on_npu.double_into(keys, keys)

    cache = torch.ones(3, 2, 4).npu()
    in_mode(function, mode)(cache)
    assert cache.cpu()[:, :, 0].tolist() == [[2, 1]] * 3
    if mode == "eager":
        (launch,) = (each for each in _simulator.launches if each.name == "aclnnTorchDouble")
        assert {each.address for each in launch.arguments.values()} == {cache.data_ptr()}


def test_a_draw_on_the_npu_is_never_mixed_with_the_references():
    x = torch.ones(8).npu()
    with pytest.raises(NotImplementedError, match="dropout: a forward-mode gradient would come"):
        torch.func.jvp(lambda x: ours.dropout(x)[0], (x,), (x,))
