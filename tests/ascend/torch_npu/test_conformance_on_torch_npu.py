"""The whole conformance kit for every built-in op, on the real torch_npu."""

import pytest
from support.catalog import BUILT_INS

from unified_ops.core.dtypes import DTYPES
from unified_ops.testing import check_op
from unified_ops.testing.conformance.kit import harness_of


@pytest.mark.parametrize("name", BUILT_INS)
def test_conformance(name):
    check_op(name, frameworks=["torch"], device="npu")


@pytest.mark.parametrize(("device", "has_float64"), [("cpu", True), ("npu", False)])
def test_the_kit_asks_the_device_which_dtypes_it_has(device, has_float64):
    harness = harness_of("torch", device)
    assert harness.has_dtype(DTYPES["float64"]) is has_float64
    for name in ("float32", "float16", "bfloat16", "int8", "int16", "int64", "bool"):
        assert harness.has_dtype(DTYPES[name])
