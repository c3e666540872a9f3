"""silu(a) * b, where a and b are the halves of one dimension."""

from pathlib import Path

import unified_ops as uo

from ._checks import FLOATS

OPS = uo.load_yaml(
    Path(__file__).with_name("functions.yaml"),
    namespace="npu_ops",
    only=["npu_swiglu"],
    # The entry's own `exec` would leave a wrong dtype for CANN to find.
    kernels={"npu_swiglu": uo.Aclnn("aclnnSwiGlu", dtypes=FLOATS)},
)
