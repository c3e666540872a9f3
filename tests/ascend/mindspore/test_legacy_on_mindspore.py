"""`uo.AclOp` on MindSpore's Ascend backend."""

import sys
import textwrap
from pathlib import Path

import pytest
from support import ROOT, run
from support.frameworks import Framework
from support.legacy import OnEveryStack


class TestOnMindSpore(OnEveryStack):
    @pytest.fixture
    def npu(self):
        return Framework("mindspore", "npu")


@pytest.mark.slow
def test_a_capture_is_refused_by_name():
    source = f"""
        import sys
        import unified_ops as uo

        uo.testing.simulate_ascend(real=True)
        sys.path.append("{ROOT}/tests")
        import mindspore, support.legacy, unified_ops.mindspore as ops

        mindspore.set_context(mode=mindspore.GRAPH_MODE, jit_config={{"infer_boost": "on"}})
        mindspore.runtime.set_kernel_launch_capture(True)

        class Decode(mindspore.nn.Cell):
            def construct(self, x):
                return ops.legacy.mish(x)

        decode = Decode()
        decode.set_inputs(mindspore.Tensor(shape=[None], dtype=mindspore.float32))
        decode.phase = "increment"  # MindSpore captures only a graph of this name.
        for _ in range(3):
            decode(mindspore.Tensor([1.0])).asnumpy()
    """
    Path("capture.py").write_text(textwrap.dedent(source))  # MindSpore compiles from a file.
    finished = run([sys.executable, "capture.py"], check=False)
    assert finished.returncode != 0
    assert "legacy::mish: aclop Mish is a legacy operator, which cannot be" in finished.stderr
