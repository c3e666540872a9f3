"""Which library an ACLNN function comes from, and which declarations its header allows."""

import pytest
import torch

import unified_ops as uo
from unified_ops.core.plugins.registry import definition_of


@pytest.mark.parametrize("function", ["aclnnAbs", "aclnnLateVendor"])
def test_a_package_named_just_before_the_first_call_is_used(simulator, monkeypatch, function):
    """Asking for the kernel's status looks the function up, and that answer must not stick."""
    monkeypatch.setenv("ASCEND_CUSTOM_OPP_PATH", "")
    kernel, name = uo.Aclnn(function), function.lower()
    uo.register(uo.op(f"vendors::{name}(Tensor x) -> Tensor", ascend=kernel)(lambda x: x))
    call, op = getattr(uo.torch.vendors, name), definition_of(f"vendors::{name}")
    assert "libcust_opapi.so" not in kernel.status(op)

    @simulator.operator(function, "const aclTensor* x, aclTensor* out")  # It sets the variable.
    def _(x, out):
        out[...] = x + 10

    assert call(torch.tensor([-1.0]).npu()).tolist() == [9]


def test_a_dtype_may_be_passed_for_an_int32(simulator):
    kernel = uo.Aclnn("aclnnTypeAsNumber")
    schema = "vendors::type_as_number(Tensor x, ScalarType dtype) -> Tensor"
    uo.register(uo.op(schema, ascend=kernel)(lambda x: x))

    @simulator.operator("aclnnTypeAsNumber", "const aclTensor* x, int32_t type, aclTensor* out")
    def _(x, type, out):
        out[...] = type

    # ACL_INT8 is 2.
    assert uo.torch.vendors.type_as_number(torch.ones(1).npu(), torch.int8).tolist() == [2]
