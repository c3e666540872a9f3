"""The YAML in torch_npu's wheel, which has OpPlugin's schemas but no `gen_opapi`."""

import re
from collections import Counter

import pytest
import yaml
from support.simulated import TORCH_NPU

import unified_ops as uo

FILE = TORCH_NPU / "torch_npu/csrc/aten/npu_native_functions_by_codegen.yaml"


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
