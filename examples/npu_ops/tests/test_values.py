"""Each form of call gives the values that were worked out for it."""

import numpy as np
import pytest
from data import Data


def is_data(value):
    return isinstance(value[0] if isinstance(value, list) else value, Data)


def check(framework, case, outputs):
    if case.arguments.get("acl_format") == 29:
        outputs = [framework.untiled(*outputs)]
    arrays = [each if isinstance(each, int) else framework.array(each) for each in outputs]
    for found, wanted in zip(case.decode(*arrays), case.expected, strict=True):
        if wanted is not None:
            assert np.shape(found) == np.shape(wanted)
            is_exact = np.asarray(wanted).dtype.kind == "i"
            allowed = 0 if is_exact else case.tolerance * np.abs(wanted).max(initial=0)
            np.testing.assert_allclose(found, wanted, rtol=0, atol=allowed, equal_nan=False)


def arguments_of(framework, case):
    if (framework.name, case.op) == ("torch", "_npu_paged_attention"):
        pytest.skip("the simulator has no ATB")
    return framework.arguments(case.arguments)


def test_values(framework, case):
    arguments = arguments_of(framework, case)
    returned = getattr(framework.ops, case.op)(**arguments)
    check(framework, case, framework.outputs(returned, arguments, case.written))


def test_values_in_a_graph(framework, graph_case):
    case, function = graph_case, getattr(framework.ops, graph_case.op)
    arguments = arguments_of(framework, case)
    tensors = {name: arguments[name] for name, value in case.arguments.items() if is_data(value)}
    attributes = {name: value for name, value in arguments.items() if name not in tensors}

    def call(**tensors):
        return function(**tensors, **attributes)

    if framework.name == "paddle" and case.has_tiles:
        with pytest.raises(ValueError, match=f"{case.op}: Paddle's static graphs cannot use"):
            framework.compiled(call)(**tensors)
        return
    returned = framework.compiled(call)(**tensors)
    check(framework, case, framework.outputs(returned, arguments, case.written))
