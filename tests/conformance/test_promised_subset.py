"""Each built-in's reference and backward run on array-api-strict, with only the promised names."""

import types

import numpy as np
import pytest
from support.catalog import BUILT_INS
from support.xp_cases import STRICT, as_numpy

import unified_ops as uo
from unified_ops.adapters.common import call_values
from unified_ops.core import lowering
from unified_ops.core.autodiff import gradient
from unified_ops.core.plugins.operators import Operators
from unified_ops.core.plugins.registry import definition_of
from unified_ops.core.schema.binding import map_items
from unified_ops.core.xp import random
from unified_ops.core.xp.reference import run_reference
from unified_ops.testing.conformance.cases import Cases
from unified_ops.testing.conformance.oracle import Oracle


def by_reference(op, values):
    specs = op.map_tensors(values, lambda x: uo.TensorSpec(x.shape, as_numpy(x).dtype.name))
    with np.errstate(all="ignore"):
        return run_reference(op, XP, values, op.infer(specs))


def call(op, args, kwargs):
    return call_values.as_returned(op, by_reference(op, op.normalize(op.bind(args, kwargs))))


XP = types.SimpleNamespace(**vars(STRICT), ops=Operators(call))
XP.random_uniform = lambda generator, shape: random.uniform(XP, generator, shape)


def strict(tensor):
    return STRICT.asarray(tensor.array.astype(tensor.dtype.name))


def assert_close(found, expected, absolute):
    for y, wanted in zip(call_values.flatten(found), call_values.flatten(expected), strict=True):
        np.testing.assert_allclose(as_numpy(y), wanted, rtol=1e-3, atol=absolute)


@pytest.mark.parametrize("name", BUILT_INS)
def test_built_in_op(name):
    op = lowering.plain(definition_of(name))
    cases = Cases(op)
    dtypes = [each for each in cases.dtypes() if not each.is_half]
    chosen = [case for dtype in dtypes for case in (*cases.good(dtype), *cases.resized(dtype, 0))]
    assert chosen
    for case in chosen:
        if any(x.dtype.is_half for x in call_values.inputs_of(op, case.values)):
            continue
        values, oracle = op.map_tensors(case.values, strict), Oracle(op, case)
        outputs = by_reference(op, values)
        assert_close(outputs, oracle.outputs, 1e-3)
        if op.backward is None or not (oracle.varied and case.has_gradient):
            continue
        cotangents = [map_items(each, strict) for each in oracle.cotangents]
        wanted = [
            values[index] if index in oracle.varied else None for index in op.tensor_arguments
        ]
        with np.errstate(all="ignore"):
            found = gradient.run_backward(op, XP, values, outputs, cotangents, wanted)
        expected = [
            g for i, g in zip(oracle.wrt, oracle.gradients, strict=True) if i in oracle.varied
        ]
        assert_close(found, expected, 1e-3)
