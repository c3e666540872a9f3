"""`load_yaml` beside torch_npu, whose wheel has OpPlugin's schemas but no `gen_opapi`."""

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
@pytest.mark.filterwarnings("error::UserWarning")
def test_every_custom_schema_can_be_defined():
    entries = yaml.load(FILE.read_text(), yaml.CSafeLoader)["custom"]
    names = [each["func"].partition("(")[0] for each in entries]
    ops = uo.load_yaml(
        FILE,
        namespace="wheel",
        only=names,
        kernels=dict.fromkeys(names, uo.Aclnn("aclnnAbs")),
        inference=dict.fromkeys(names, lambda: None),
        verbose=True,
    )
    assert sorted(each.name.removeprefix("wheel::") for each in ops) == sorted(names)
    assert len(ops) == 419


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
