"""These tests run on Huawei's own torch_npu, over the simulator."""

from support.simulated import launched, put_torch_npu_on_the_path, simulator  # noqa: F401

from unified_ops.testing import simulate_ascend

put_torch_npu_on_the_path()
simulate_ascend(real=True)
