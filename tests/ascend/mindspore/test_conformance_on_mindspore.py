"""The whole conformance kit for every built-in op, on MindSpore's Ascend backend."""

import pytest
from support.catalog import BUILT_INS

from unified_ops.testing import check_op


@pytest.mark.parametrize("name", BUILT_INS)
def test_conformance(name):
    check_op(name, frameworks=["mindspore"], device="npu")
