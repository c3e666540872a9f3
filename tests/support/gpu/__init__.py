"""Ops with CUDA kernels, and the checks that hold for them on the CPU and on a GPU alike."""

import ctypes
import importlib.util
from pathlib import Path

import unified_ops as uo

_TORCH_HEADERS = Path(importlib.util.find_spec("torch").origin).parent / "include"
_ELEMENTS = uo.Cpp("elements.cpp")
_DESCRIBED = uo.Cpp("described.cpp", include_paths=_TORCH_HEADERS)


def element_ops(space, **kernels):
    @uo.op(f"{space}::difference(Tensor x, Tensor y) -> Tensor", elementwise=True, **kernels)
    def difference(x, y):
        return uo.TensorSpec(uo.broadcast_shapes(x=x.shape, y=y.shape), x.dtype)

    @uo.op(
        f"{space}::difference_(Tensor(a!) x, Tensor y) -> Tensor(a!)", elementwise=True, **kernels
    )
    def difference_(x):
        return x

    @uo.op(f"{space}::maths(Tensor x, int which) -> Tensor", **kernels)
    def maths(x):
        return x

    @uo.op(f"{space}::narrow(Tensor x) -> Tensor", **kernels)
    def narrow(x):
        return x

    return [difference, difference_, maths, narrow]


@uo.op("gpu::described(Tensor x) -> Tensor", cpu=_DESCRIBED, cuda=_DESCRIBED)
def described(x):
    return uo.TensorSpec((6 + 2 * len(x.shape),), "int64")


_LAUNCHES = uo.Cpp("launches.cu")


@uo.op("gpu::flipped(Tensor x, int threads=128) -> Tensor", cpu=_LAUNCHES, cuda=_LAUNCHES)
def flipped(x):
    return x


@uo.op("gpu::greedy(Tensor x) -> Tensor", cuda=_LAUNCHES)
def greedy(x):
    return x


@uo.op("gpu::noise(Tensor x, Generator? generator=None) -> Tensor", cuda=uo.Cpp("forms.cu"))
def noise(x):
    return x


@noise.reference
def _(xp, x, generator):
    return xp.random_uniform(generator, x.shape)


@uo.op("gpu::sieved(Tensor x) -> (Tensor kept, int dropped)", cuda=uo.Cpp("forms.cu"))
def sieved(x):
    return uo.TensorSpec((uo.at_most(x.numel),), x.dtype), None


OPS = element_ops("gpu", cpu=_ELEMENTS, cuda=_ELEMENTS)
OPS += [described, flipped, greedy, noise, sieved]


def in_torch():
    """Their namespace."""
    uo.register(OPS)
    return uo.torch.gpu


def check_maths(ops, device):
    import torch

    expected = [
        *(torch.exp, torch.log, torch.log1p, torch.tanh, torch.erf, torch.sqrt, torch.sigmoid),
        lambda x: torch.erfc(x * -(0.5**0.5)) / 2,
        torch.sign,
        lambda x: torch.copysign(torch.tensor(2.0, dtype=x.dtype), -x),
        lambda x: x.clamp(-1, 1),
        lambda x: 1 + 2 * x.abs() + 3 * x * x,
        lambda x: torch.where((x > 1) & (x <= 3), x / 2, 0),
    ]
    edges = torch.tensor([0.0, -0.0, 1e-30, -1, 3, 100, -100, torch.inf, -torch.inf])
    x = torch.cat([torch.linspace(-8, 8, 1001), edges])
    for dtype, tolerance in (torch.float32, 3e-7), (torch.float64, 1e-14):
        for which, function in enumerate(expected):
            found = ops.maths(x.to(device, dtype), which).cpu()
            wanted = function(x.double()).to(dtype)
            absolute = tolerance if which == 7 else 1e-37
            torch.testing.assert_close(found, wanted, rtol=tolerance, atol=absolute, equal_nan=True)
    nan = torch.tensor([torch.nan], device=device)
    numbers = [which for which in range(13) if not ops.maths(nan, which).isnan()]
    assert numbers == [7, 8, 9, 12]


def check_narrow_integers(ops, device):
    import torch

    x = torch.arange(-128, 128, dtype=torch.int8)
    assert torch.equal(ops.narrow(x.to(device)).cpu(), ((x + x) >> 1) - (x < 0).to(x.dtype))


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_int64),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def check_dltensor(ops, device):
    """It says what torch's own export does."""
    import torch

    pointer_of = ctypes.PYFUNCTYPE(ctypes.POINTER(_DLTensor), ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    names = "float16 bfloat16 float64 int8 int32 uint8 bool complex64 float8_e4m3fn float8_e5m2"
    for name in names.split():
        whole = torch.empty(4, 5, 6, dtype=getattr(torch, name), device=device)
        for x in whole, whole[1:, 2, ::2].T, whole[1, 2, 3]:
            capsule = torch.to_dlpack(x)
            theirs = pointer_of(capsule, b"dltensor").contents
            fields = [theirs.data + theirs.byte_offset, *theirs.device]
            fields += [theirs.code, theirs.bits, theirs.lanes]
            fields += theirs.shape[: x.ndim] + theirs.strides[: x.ndim]
            assert ops.described(x).tolist() == fields, name
