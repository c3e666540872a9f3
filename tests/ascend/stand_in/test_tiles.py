"""FRACTAL_NZ into a kernel and out of it, and packed values in a tensor's own layout."""

import ctypes

import numpy as np
import pytest
import torch

import unified_ops as uo

ND, NZ = 2, 29
RETILE = """
#include <unified_ops/aclnn.h>

void retile(uo::Context& ctx, uo::Tensor x, bool, uo::Tensor out) {
  UO_ACLNN(ctx, aclnnRetile, x, out);
}
UO_KERNEL(retile, uo::kStrided);
"""


def inferred(x, tiled):
    return uo.TensorSpec(x.shape, x.dtype, format="FRACTAL_NZ" if tiled else 0)


@pytest.fixture
def define(simulator, tmp_path, request):
    formats = {"x": "FRACTAL_NZ", "out": "FRACTAL_NZ"}

    @simulator.operator("aclnnRetile", "const aclTensor* x, aclTensor* out", formats=formats)
    def _(x, out):
        out[...] = x

    def make(language="python", **options):
        (tmp_path / "retile.cpp").write_text(RETILE)
        kernel = uo.Aclnn("aclnnRetile", lambda x, out: (x, out), **options)
        if language == "cpp":
            kernel = uo.Cpp(tmp_path / "retile.cpp", **options)
        name = "".join(filter(str.isalnum, request.node.name))
        schema = f"tiles::{name}(Tensor x, bool tiled) -> Tensor"
        uo.register(uo.op(schema, ascend=kernel, nondifferentiable=["out"])(inferred))
        return getattr(uo.torch.tiles, name)

    return make


def counted(*shape, dtype=torch.float16):
    return (torch.arange(np.prod(shape)) % 127).view(shape).to(dtype)


@pytest.mark.parametrize("language", ["python", "cpp"])
@pytest.mark.parametrize(
    ("dtype", "storage"), [(torch.float16, (2, 3, 2, 16, 16)), (torch.int8, (2, 2, 2, 16, 32))]
)
def test_a_tensor_goes_to_tiles_and_back(define, launched, language, dtype, storage):
    retile, x = define(language, formats={"x": "FRACTAL_NZ"}), counted(2, 17, 40, dtype=dtype)
    tiled = retile(x.npu(), True)
    assert torch.npu.get_npu_format(tiled) == NZ
    assert torch.equal(retile(tiled, False).cpu(), x)
    assert torch.equal(torch.npu.npu_format_cast(tiled, ND).cpu(), x)
    there, back = launched()
    for given in (there.arguments["out"], back.arguments["x"]):
        assert (given.format, given.storage_shape) == (NZ, storage)
        assert (given.address, given.shape) == (tiled.data_ptr(), x.shape)


def test_a_double_writes_each_element_where_cann_documents_it(define, launched):
    x = counted(17, 40)
    tiled = define()(x.npu(), True)
    launched()
    stored = np.frombuffer(ctypes.string_at(tiled.data_ptr(), 3 * 32 * 16 * 2), np.float16)
    # Strips of 16 columns, each from the top down, with zeros to fill the tiles.
    padded = np.pad(x.numpy(), ((0, 15), (0, 8)))
    expected = np.concatenate([padded[:, first : first + 16] for first in (0, 16, 32)])
    np.testing.assert_array_equal(stored, expected.ravel())


def test_a_transposed_tiled_tensor_goes_as_it_is(define, launched):
    x = counted(17, 40)
    tiled = torch.npu.npu_format_cast(x.npu(), NZ)
    assert torch.equal(define(formats={"x": NZ})(tiled.t(), False).cpu(), x.t())
    given = launched()[-1].arguments["x"]
    assert (given.address, given.strides, given.format) == (tiled.data_ptr(), (1, 40), NZ)


@pytest.mark.parametrize("language", ["python", "cpp"])
def test_a_format_that_is_not_declared_is_converted(define, launched, language):
    x = counted(17, 40)
    assert torch.equal(define(language)(torch.npu.npu_format_cast(x.npu(), NZ), False).cpu(), x)
    assert launched()[-1].arguments["x"].format == ND


def test_a_result_does_not_inherit_a_format():
    x = counted(17, 40)
    y = uo.torch.abs(torch.npu.npu_format_cast(-x.npu(), NZ))
    assert torch.npu.get_npu_format(y) == ND and torch.equal(y.cpu(), x)


@pytest.mark.parametrize("transposed", [False, True])
def test_packed_values_lie_along_the_dimension_with_the_stride_1(simulator, launched, transposed):
    @simulator.operator("aclnnUnpack", "const aclTensor* x, aclTensor* out")
    def _(x, out):
        out[...] = x.T if x.shape != out.shape else x

    def parameters(x, out):
        return uo.Aclnn.relabel(x, "int4", strided=True), out

    name = f"unpack_{transposed}"
    kernel = uo.Aclnn("aclnnUnpack", parameters)
    define = uo.op(f"tiles::{name}(Tensor x) -> Tensor", ascend=kernel)
    uo.register(define(lambda: uo.TensorSpec((3, 4), "int8")))
    packed = torch.tensor([[0x21, 0x43], [0x65, 0x07], [0x0F, 0xE0]], dtype=torch.uint8).npu()
    y = getattr(uo.torch.tiles, name)(packed.t() if transposed else packed)
    assert y.tolist() == [[1, 2, 3, 4], [5, 6, 7, 0], [-1, 0, 0, -2]]
    given = launched()[-1].arguments["x"]
    assert given.address == packed.data_ptr()
    assert (given.shape, given.strides) == (((4, 3), (1, 4)) if transposed else ((3, 4), (4, 1)))
