"""On Ascend an `xp` is made of other primitives than on the CPU. They too keep the standard."""

import numpy as np
import pytest
from support.frameworks import Framework
from support.xp_cases import GROUPS, disagreement

import unified_ops as uo


def without_float64(group):
    arrays = {
        k: x.astype("float32") if x.dtype == "float64" else x for k, x in group.arrays.items()
    }
    narrowed = group._replace(arrays=arrays)
    pairs = zip(group.expressions, narrowed.expected(), strict=True)
    kept = [text for text, y in pairs if y.dtype != np.float64 and "float64" not in text]
    return narrowed._replace(expressions=kept)


@pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
@pytest.mark.parametrize("name", [name for name in GROUPS if name != "float64"])
def test_values(name, graph):
    npu, group = Framework("mindspore", "npu"), without_float64(GROUPS[name])
    expected = group.expected()
    specs = [uo.TensorSpec(y.shape, y.dtype.name) for y in expected]
    op = uo.op(f"xp::group_{name}_{graph}(Tensor[] arrays) -> Tensor[]")(lambda arrays: specs)
    op.reference(lambda xp, arrays: group.evaluate(xp, arrays))
    uo.register(op)
    given = [npu.tensor(x, x.dtype.name) for x in group.arrays.values()]
    (found,) = npu.call(op.name, given, graph=graph)
    arrays = (npu.array(y).astype(npu.harness.dtype(y).name) for y in found)
    triples = zip(group.expressions, arrays, expected, strict=True)
    wrong = {text: disagreement(y, wanted) for text, y, wanted in triples}
    assert {text: why for text, why in wrong.items() if why} == {}
