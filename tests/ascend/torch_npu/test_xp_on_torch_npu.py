"""A reference gives on the real torch_npu what it gives on the CPU, with its gradients."""

import numpy as np
import pytest
import torch
from support.xp_cases import DIFFERENTIABLE, GROUPS, group

from unified_ops.adapters.torch.xp import Namespace
from unified_ops.core.xp.array import unwrap

CASES = {
    **{name: each for name, each in GROUPS.items() if name != "float64"},
    "int16": group("-x; xp.sign(x); xp.abs(x); x * x", x=np.int16([-32768, -3, 0, 300])),
}


def evaluate(device, case, text, has_gradients):
    xp = Namespace(torch.device(device))
    arrays = (x.astype(np.float32) if x.dtype == np.float64 else x for x in case.arrays.values())
    tensors = [torch.tensor(x).to(device) for x in arrays]
    leaves = [x.requires_grad_() for x in tensors if has_gradients and x.is_floating_point()]
    found = unwrap(case._replace(expressions=[text]).evaluate(xp, xp.wrap(tensors)))
    assert found[0].device.type == device
    if found[0].requires_grad:
        found += torch.autograd.grad(found[0].sin().sum(), leaves, materialize_grads=True)
    return [each.detach().cpu() for each in found]


@pytest.mark.parametrize("name", CASES)
def test_expressions(name):
    case = CASES[name]
    for text in case.expressions:
        # torch_npu casts nothing to float64, and CANN multiplies no matrices of integers.
        if "xp.float64" in text or ("@" in text and "int" in name):
            continue
        found, expected = (
            evaluate(device, case, text, name in DIFFERENTIABLE) for device in ("npu", "cpu")
        )
        torch.testing.assert_close(found, expected, equal_nan=True, msg=f"{text}: {{}}".format)
