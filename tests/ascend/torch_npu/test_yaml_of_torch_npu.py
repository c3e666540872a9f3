"""`load_yaml` beside torch_npu, whose wheel has OpPlugin's schemas but no `gen_opapi`."""

import re
from collections import Counter
from pathlib import Path

import pytest
import torch
import torch_npu
import yaml
from support.frameworks import normal
from support.oracle import differences
from support.simulated import TORCH_NPU, of_torch_npu_2_13

import unified_ops as uo

FILE = TORCH_NPU / "torch_npu/csrc/aten/npu_native_functions_by_codegen.yaml"


@of_torch_npu_2_13
def test_every_custom_entry_loads_once_completed_or_is_listed():
    entries = yaml.load(FILE.read_text(), yaml.CSafeLoader)["custom"]
    names = [each["func"].partition("(")[0] for each in entries]
    with pytest.warns(UserWarning) as caught:
        ops = uo.load_yaml(
            FILE,
            namespace="wheel",
            only=names,
            kernels=dict.fromkeys(names, uo.Aclnn("aclnnAbs")),
            inference=dict.fromkeys(names, lambda: None),
            verbose=True,
        )
    (warning,) = caught
    rows = [line.split(None, 2) for line in str(warning.message).splitlines()[1:]]
    listed = [name for _, name, _ in rows]
    assert sorted([each.name.removeprefix("wheel::") for each in ops] + listed) == sorted(names)
    assert (len(ops), len(names)) == (402, 419)
    assert Counter(re.sub(r" \(.*| is not supported.*", "", reason) for *_, reason in rows) == {
        "a result that is no tensor": 7,
        "it has no result and mutates nothing": 3,
        "the type Layout": 3,
        "the type Generator": 2,
        "the type Device": 1,
        "an op with no tensor argument": 1,
    }


FUNCTIONS = """custom:
  - func: gelu(Tensor x, *, str form="none") -> Tensor
    gen_opapi:
      new_params: {mode: npu_gelu_approximate_mode(form)}
      y: {size: x, dtype: x}
      exec: aclnnGeluV2, x, mode, y
  - func: gelu_grad(Tensor dy, Tensor x, *, str form="none") -> Tensor
    acl_op: all_version
"""


def test_a_loaded_op_and_its_completed_gradient_make_torch_npus_calls():
    Path("functions.yaml").write_text(FUNCTIONS)
    Path("derivatives.yaml").write_text("backward:\n- name: gelu\n  x: gelu_grad(grad, x, form)")
    ops = uo.load_yaml(
        "functions.yaml",
        namespace="loaded",
        derivatives="derivatives.yaml",
        kernels={"gelu_grad": uo.Aclnn("aclnnGeluBackwardV2")},
        inference={"gelu_grad": lambda x: x},
    )
    uo.register(ops)
    found = differences(
        lambda x: uo.torch.loaded.gelu(x, form="tanh"),
        lambda x: torch_npu.npu_gelu(x, approximate="tanh"),
        {"x": torch.tensor(normal(4, 32)).half()},
        ["x"],
    )
    assert found == []
