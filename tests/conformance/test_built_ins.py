"""Every op passes the kit in every framework."""

import pytest
from support import FRAMEWORKS, ops
from support.catalog import BUILT_INS, DELEGATES

from unified_ops.testing import conformance_test

ALL = ("numpy", *FRAMEWORKS)

test_built_in_op_in_numpy = conformance_test(BUILT_INS + DELEGATES, frameworks=["numpy"])
test_built_in_op = pytest.mark.slow(conformance_test(BUILT_INS + DELEGATES, frameworks=FRAMEWORKS))
test_plugin_op = conformance_test(ops.CONFORMING, frameworks=ALL)


@pytest.mark.parametrize("name", ["abs", "add_", "attention", "moe_unpermute", "rms_norm"])
def test_the_documented_ops_are_among_them(name):
    assert name in BUILT_INS
